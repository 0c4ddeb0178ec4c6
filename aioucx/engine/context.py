"""What the parts of an engine share, and what an engine needs of whoever runs it."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

from aioucx.config import Config
from aioucx.counters import Counters
from aioucx.engine.blocked import BlockedSenders
from aioucx.engine.guard import Event
from aioucx.engine.keepalive_group import KeepaliveGroup
from aioucx.engine.observe.tracer import Recorder, Tracer
from aioucx.engine.timers import Timer, Timers
from aioucx.engine.trust import Origin
from aioucx.errors import Error
from aioucx.protocol import credit
from aioucx.protocol.flow import FLOOR
from aioucx.protocol.matching import matcher
from aioucx.protocol.selection import largest_eager
from aioucx.protocol.session import Domain
from aioucx.transport import leases
from aioucx.transport.bundler import Bundler
from aioucx.transport.link import Address, Link, Route
from aioucx.wire import datagrams
from aioucx.wire.handshake import Parameters
from aioucx.wire.trains import TrainWriter

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection
    from aioucx.engine.lifecycle.jobs import Job
    from aioucx.engine.lifecycle.worker import Lifecycle


class Driver(Protocol):
    """Whoever runs an engine: the runtime's driver, or a simulator.

    The first three methods are called from inside a command, and must give none. The guard calls
    the others on its way out, so they may.
    """

    def set_deadline(self, at: float) -> None:
        """Call `Engine.handle_timers` no later than this."""

    def request_transmit(self) -> None:
        """Call `Engine.transmit` soon."""

    def identify(self, address: Address, source: Any) -> Origin:
        """Whose socket gets what we send to this address."""

    def check_caller(self) -> bool:
        """Raise if this thread may not use the engine now. Say whether it always may."""

    def call_aside(self, call: Callable[[], None], command: Callable[[], None]) -> None:
        """Make a call that runs users' code, and then, even if it raised, `Engine.resume`."""

    def handle_opened(self, connection: "Connection") -> None: ...

    def handle_closed(self, connection: "Connection") -> None: ...

    def handle_read_out(self, connection: "Connection") -> None: ...

    def handle_active_message(self, connection: "Connection") -> None: ...

    def start_handler(self, job: "Job") -> None:
        """Run the job's handler, and then call `Lifecycle.end_job`."""

    def cancel_job(self, job: "Job") -> None:
        """Have a job end soon."""

    def stop(self) -> None:
        """The worker is closed, and its last connection is gone. This may be said again."""

    def handle_failure(self, error: Error) -> None:
        """The engine has failed, and every operation that is awaited must end with this."""

    def log(self, level: str, event: str, **fields: object) -> None: ...


class SharedPort(Protocol):
    """The other workers on this one's port.

    Attributes:
        tag: The first byte of this worker's connection ids, cookies and worker id.
        is_delivering: What the engine reads now has been sorted.
    """

    tag: int
    is_delivering: bool

    def sort(self, data: bytearray, address: Address, source: Any, now: float) -> None:
        """Pass on the datagrams that are another worker's, and let the engine read the rest."""

    def set_listening(self, is_listening: bool) -> None: ...

    def has_sibling(self, tag: int) -> bool: ...

    def has_listener(self) -> bool:
        """Whether another worker listens."""


class Context:
    """One worker's pools, timers and tables."""

    lifecycle: "Lifecycle"

    def __init__(
        self,
        name: str,
        config: Config,
        link: Link,
        driver: Driver,
        receive_buffer: int,
        random_bytes: Callable[[int], bytes],
        first_psn: int,
        recorder: Recorder | None,
        shared_port: SharedPort | None,
    ) -> None:
        self.name = name
        self.shared_port = shared_port
        self.tag = b"" if shared_port is None else bytes([shared_port.tag])
        self.config = config
        self.counters = Counters()  # the worker's own, and the sums of its connections'
        self.tracer = None if recorder is None else Tracer(self, link, recorder)
        self.link: Link = link if self.tracer is None else self.tracer
        self.driver = driver
        self.events: deque[Event] = deque()  # for the driver, when the guard is left
        self.answer_due = False  # a peer waits for something that the next transmit sends
        self.random_bytes = random_bytes
        self.first_psn = first_psn
        self.now = 0.0  # as last told
        self.timers = Timers(driver.set_deadline)
        self.blocked = BlockedSenders(self.link, self.timers)
        self.trains = TrainWriter()
        self.bundler = Bundler(self.link)
        self.connections: dict[int, Connection] = {}
        self.by_peer: dict[tuple[Address, int], Connection] = {}  # by the peer's address and id
        self.keepalive_groups = defaultdict[tuple[Address, bytes], KeepaliveGroup](KeepaliveGroup)
        self.dirty: OrderedDict[Connection, None] = OrderedDict()  # may have something to send
        self.socket_pool: leases.SocketPool = leases.SocketPool(
            receive_buffer,
            self._sweeper(leases.SWEEP_INTERVAL, lambda: self.socket_pool.sweep()),
        )
        self.pool: credit.CreditPool = credit.CreditPool(
            config.recv_budget,
            self._sweeper(credit.SWEEP_INTERVAL, lambda: self.pool.sweep()),
            self._report_stall,
        )
        self.matcher: matcher.Matcher = matcher.Matcher(
            self._sweeper(matcher.SWEEP_INTERVAL, lambda: self.matcher.sweep()),
            lambda connection: self.lifecycle.handle_read_out(cast("Connection", connection)),
        )
        self.domain = Domain(config, self.pool, self.matcher, {}, lambda: self.now)

    def admit(self) -> str | None:
        """Reserve a new connection's floor, or say why not."""
        if self.pool.admit():
            return None
        return (
            f"recv_budget={self.pool.size} is too small for another endpoint: "
            f"each needs {FLOOR} bytes, "
            f"there are {self.pool.endpoints}, and unread messages take {self.pool.queued} bytes"
        )

    def parameters(self, route: Route, tls: bool, worker_id: bytes = b"") -> Parameters:
        """Our side of a new handshake."""
        config = self.config
        mtu = route.mtu if config.mtu == "auto" else min(config.mtu, route.mtu)
        return Parameters(
            connection_id=int.from_bytes(self.random_bytes(8 - len(self.tag)) + self.tag),
            first_psn=self.first_psn,
            max_datagram=min(max(mtu - route.overhead, datagrams.BASE_SIZE), datagrams.MAX_SIZE),
            max_eager=largest_eager(config.recv_budget),
            flow_control=config.flow_control,
            fc_wnd_size=config.fc_wnd_size,
            worker_id=worker_id,
            tag=self.tag,
            tls=tls,
        )

    def log(self, level: str, event: str, **fields: object) -> None:
        self.events.append((partial(self.driver.log, level, event, **fields), False))

    def post(self, call: Callable[[], object]) -> None:
        """Call the driver once the command is over. If that call raises, the worker fails."""
        self.events.append((call, True))

    def call_aside(self, call: Callable[[], None], command: Callable[[], None]) -> None:
        self.events.append((partial(self.driver.call_aside, call, command), False))

    def retire(self, connection: "Connection", peer_is_gone: bool) -> None:
        """Forget a connection that has ended, all but its counts."""
        del self.connections[connection.id]
        self.leave_group(connection, peer_is_gone)
        self.counters.troubled.pop(connection.id, None)
        if self.tracer is not None:
            self.tracer.handle_closed(connection)
        if connection.counters["fc_wnd"]:
            connection.counters["fc_wnd"] = 0
        self.lifecycle.handle_closed(connection)

    def leave_group(self, connection: "Connection", peer_is_gone: bool) -> None:
        """Take a connection out of the tables that go by its peer's address."""
        self.by_peer.pop((connection.address, connection.peer.connection_id), None)
        group = self.keepalive_groups[connection.peer_socket]
        group.remove(connection, peer_is_gone)
        if not group.members:
            del self.keepalive_groups[connection.peer_socket]

    def _sweeper(self, interval: float, sweep: Callable[[], None]) -> Callable[[], None]:
        """A function that schedules `sweep`, unless it is scheduled already."""
        timer = Timer(lambda now: sweep())
        return lambda: self.timers.arm(timer, self.now + interval)

    def _report_stall(self) -> None:
        self.log(
            "warning",
            "senders are stalled: unread messages fill their share of recv_budget",
            recv_budget=self.pool.size,
            unexpected_bytes=self.pool.queued,
            stalled_peers=len(self.pool.starved),
        )
