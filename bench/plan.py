"""Who races, on what work, over which path."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from aioucx.units import KIB, MIB
from bench.figures import FIGURES
from bench.job import Job

BOTTLENECK_RATE = 100e6 / 8
_BATCH_MESSAGES = 2000


@dataclass(frozen=True)
class Stack:
    """A contestant, whose `adapter` is a module of `bench.stacks`.

    Attributes:
        role: `ours` is some form of aioucx, and a `peer` is what a user could pick in its place.
            A `limit` shows what the host can do, and is never the peer to beat.
        exposed: Whether it listens on every address, and so runs only inside a namespace.
    """

    adapter: str
    env: dict[str, str] = field(default_factory=dict)
    role: Literal["ours", "peer", "limit"] = "peer"
    real_ucx: bool = False
    exposed: bool = False


@dataclass(frozen=True)
class Work:
    """A load, and the figure by which it is judged. `Job` explains most of the fields."""

    figure: str
    stacks: Sequence[str]
    sizes: Sequence[int]
    pattern: str = "stream"
    batch_bytes: int = 16 * MIB
    clients: int = 1
    connections: int = 1
    one_core: bool = False
    warm_up: bool = True
    ticker: bool = False
    tls: bool = False
    length: float = 1  # of a round, as a multiple of `--seconds`

    @property
    def more_is_better(self) -> bool:
        return FIGURES[self.figure].more_is_better


@dataclass(frozen=True)
class Path:
    """A network. On a slow one, a large message outlasts a round, and so gets no warm-up."""

    namespace: str
    stacks: Sequence[str]
    slow: bool = False
    length: float = 1  # of a round, as a multiple of the work's
    relay: dict[str, float] | None = None


_UCX_OVER_TCP = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
_UCX_FOR_BULK = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}

STACKS = {
    "aioucx": Stack("aioucx", role="ours"),
    "baseline": Stack("aioucx", role="ours"),
    "streams": Stack("streams"),
    "picows": Stack("picows"),
    "tcp": Stack("tcp"),
    "pyzmq": Stack("pyzmq"),
    "aioquic": Stack("aioquic"),
    "ucxx": Stack("ucxx", real_ucx=True, exposed=True),
    "ucxx-polling": Stack("ucxx", {"UCXPY_PROGRESS_MODE": "polling"}, real_ucx=True, exposed=True),
    "ucx_perftest": Stack("ucx_perftest", role="limit", real_ucx=True, exposed=True),
    "udp": Stack("udp", role="limit"),
}

# Those that race in one work or two, and not in the general ones.
_SPECIALISTS = {
    "grpc": Stack("grpc"),
    "pyzmq-ipc": Stack("pyzmq_ipc"),
    "zenoh": Stack("zenoh"),
    "mpi4py": Stack("mpi4py", role="limit", exposed=True),
    "aioucx-bytes": Stack("aioucx_bytes", role="ours"),
    "aioucx-thread": Stack("aioucx_thread", role="ours"),
}
_GENERAL = tuple(STACKS)
STACKS |= _SPECIALISTS

_OURS = ("aioucx", "baseline")
_RELIABLE = tuple(name for name in _GENERAL if name != "udp")
_SERVERS = (*_OURS, "streams", "picows", "pyzmq")
_SLEEPING = (*_SERVERS, "tcp")
_FAST = (*_OURS, "streams", "pyzmq", "tcp", "ucxx-polling")
_BLOCKING = (*_OURS, "pyzmq-ipc", "zenoh", "mpi4py")
_WITH_THREAD = (*_OURS, "aioucx-thread")
_WITH_TLS = (*_OURS, "streams")

WORKS = {
    # The loads of real programs, which have many tasks or no core to spare. A stack that never
    # stops polling would measure only the scheduler here.
    "one-core": Work("rate", _SERVERS, [8], "pingpong", one_core=True),
    "clients": Work("rate", _SERVERS, [256], "pingpong", connections=100),
    "paced": Work("per_cpu_second", _SERVERS, [256], "paced", length=2),
    "incast": Work("bandwidth", _SLEEPING, [8 * KIB], batch_bytes=2 * MIB, clients=16, length=2),
    "incast-1m": Work("bandwidth", _SLEEPING, [MIB], batch_bytes=4 * MIB, clients=16, length=2),
    # By default a pyzmq context has at most 1,023 sockets.
    "burst": Work(
        "rate", (*_OURS, "streams", "picows"), [1000], "burst", connections=5000, warm_up=False
    ),
    # One pair of tasks, with a core each.
    "round-trip": Work("round_trip", _GENERAL, [8], "pingpong"),
    "rate": Work("rate", _RELIABLE, [64]),
    "64k": Work("bandwidth", _RELIABLE, [64 * KIB]),
    "16m": Work("bandwidth", _RELIABLE, [16 * MIB]),
    "one-core-16m": Work("bandwidth", _SLEEPING, [16 * MIB], one_core=True),
    "sweep": Work("bandwidth", _FAST, [1 << power for power in range(29)], length=0.2),
    "ticker": Work("lateness", _FAST, [16 * MIB], ticker=True),
    "ping": Work("p99", (*_OURS, "ucxx-polling"), [16 * MIB], "ping"),
    # Programs that compute: blocking calls, and a busy loop that has a standby thread.
    "blocking": Work("round_trip", (*_BLOCKING, "pyzmq"), [8], "blocking"),
    "blocking-rate": Work("rate", _BLOCKING, [64], "blocking_stream"),
    "blocking-64k": Work("bandwidth", _BLOCKING, [64 * KIB], "blocking_stream"),
    "thread-clients": Work("rate", _WITH_THREAD, [256], "pingpong", connections=100),
    "thread-pair": Work("rate", _WITH_THREAD, [8], "pingpong"),
    "thread-16m": Work("bandwidth", _WITH_THREAD, [16 * MIB]),
    # With TLS, from the same contexts.
    "tls-round-trip": Work("round_trip", _WITH_TLS, [8], "pingpong", tls=True),
    "tls-rate": Work("rate", _WITH_TLS, [64], tls=True),
    "tls-16m": Work("bandwidth", _WITH_TLS, [16 * MIB], tls=True),
    # Values: small records by msgpack, and arrays.
    "rpc": Work("rate", (*_OURS, "grpc"), [64], "calls"),
    "rpc-100": Work("rate", (*_OURS, "grpc"), [64], "calls", connections=100),
    "rpc-stalls": Work("p99", _OURS, [64], "stalled_calls", warm_up=False),
    "fan-out": Work("rate", (*_OURS, "pyzmq"), [64], "fan_out", connections=20),
    "array": Work("bandwidth", (*_OURS, "aioucx-bytes"), [64 * MIB], "arrays"),
}

PATHS = {
    "loopback": Path("loopback", tuple(STACKS)),
    "ethernet": Path("ethernet", tuple(STACKS)),
    # Loss decides the speed here, and picows would only repeat that of the other TCP stacks.
    "lossy": Path("lossy", [name for name in _RELIABLE if name != "picows"], slow=True, length=2),
    "bottleneck": Path(
        "ethernet",
        (*_OURS, "aioquic"),  # the relay carries only UDP
        slow=True,
        relay={"bandwidth": BOTTLENECK_RATE, "delay": 0.01, "queue": 64 * KIB},
    ),
}

RACES = [
    *(("loopback", work) for work in WORKS),
    ("ethernet", "16m"),
    *(("ethernet", name) for name, work in WORKS.items() if work.tls),
    ("lossy", "round-trip"),
    ("lossy", "16m"),
    ("bottleneck", "16m"),
]


def choose_races(paths: Sequence[str], works: Sequence[str]) -> list[tuple[str, str]]:
    """Every pairing if both are given. Otherwise the usual races, narrowed by whichever is."""
    if paths and works:
        return [(path, work) for path in paths for work in works]
    return [race for race in RACES if race[0] in (paths or PATHS) and race[1] in (works or WORKS)]


def able_stacks(path: str, work: str) -> list[str]:
    """The stacks that can run a race."""
    return [name for name in WORKS[work].stacks if name in PATHS[path].stacks]


def make_environment(stack: Stack, work: Work) -> dict[str, str]:
    """The variables that give a stack its best ordinary settings for a work."""
    if not stack.real_ucx:
        return {}
    return _UCX_OVER_TCP | stack.env | (_UCX_FOR_BULK if max(work.sizes) > KIB else {})


def make_job(path: Path, work: Work, size: int, seconds: float) -> Job:
    return Job(
        pattern=work.pattern,
        size=size,
        batch=min(max(work.batch_bytes // size, 1), _BATCH_MESSAGES),
        seconds=seconds * work.length * path.length,
        warm_up=work.warm_up and (not path.slow or size < MIB),
        clients=work.clients,
        connections=work.connections,
        one_core=work.one_core,
        ticker=work.ticker,
        tls=work.tls,
        relay=path.relay,
    )
