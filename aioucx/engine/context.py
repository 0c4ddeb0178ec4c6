"""What the parts of an engine share, and what an engine needs of whoever runs it."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from aioucx.config import Config
from aioucx.engine.keepalive_group import KeepaliveGroup
from aioucx.engine.timers import Timer, Timers
from aioucx.protocol import credit
from aioucx.protocol.flow import FLOOR
from aioucx.protocol.matching import matcher
from aioucx.protocol.selection import largest_eager
from aioucx.protocol.session import Domain
from aioucx.stats import Counters
from aioucx.transport import leases
from aioucx.transport.link import Address, Link, Route
from aioucx.wire import datagrams
from aioucx.wire.handshake import Parameters
from aioucx.wire.trains import TrainWriter

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection


class Host(Protocol):
    """The event loop's driver, or a simulator. None of these may call back into the engine."""

    def set_deadline(self, at: float) -> None:
        """Call `Engine.handle_timers` no later than this."""

    def request_transmit(self) -> None:
        """Call `Engine.transmit` soon."""

    def screen(self, address: Address, by_worker_address: bool) -> str | None:
        """Why this client is refused, if it is."""

    def handle_opened(self, connection: "Connection", accepted: bool) -> None: ...

    def handle_closed(self, connection: "Connection") -> None: ...

    def handle_active_message(self, connection: "Connection") -> None: ...

    def log(self, level: str, event: str, **fields: object) -> None: ...


class Context:
    """One worker's pools, timers and tables."""

    def __init__(
        self,
        config: Config,
        link: Link,
        host: Host,
        receive_buffer: int,
        random_bytes: Callable[[int], bytes],
        first_psn: int,
    ) -> None:
        self.config = config
        self.link = link
        self.host = host
        self.random_bytes = random_bytes
        self.first_psn = first_psn
        self.now = 0.0  # as last told
        self.timers = Timers(host.set_deadline)
        self.trains = TrainWriter()
        self.counters = Counters(int)  # the worker's own, and those of its past connections
        self.connections: dict[int, Connection] = {}
        self.by_peer: dict[tuple[Address, int], Connection] = {}  # by the peer's address and id
        self.keepalive_groups: defaultdict[Address, KeepaliveGroup] = defaultdict(KeepaliveGroup)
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
            self._sweeper(matcher.SWEEP_INTERVAL, lambda: self.matcher.sweep())
        )
        self.domain = Domain(config, self.pool, self.matcher, {})

    def admit(self) -> str | None:
        """Reserve a new connection's floor, or say why not."""
        if self.pool.admit():
            return None
        return (
            f"recv_budget={self.pool.size} cannot back another endpoint: each needs {FLOOR} bytes, "
            f"there are {self.pool.endpoints}, and unread messages take {self.pool.queued} bytes"
        )

    def parameters(self, route: Route, worker_id: bytes = b"") -> Parameters:
        """Our side of a new handshake."""
        config = self.config
        mtu = route.mtu if config.mtu == "auto" else min(config.mtu, route.mtu)
        return Parameters(
            connection_id=int.from_bytes(self.random_bytes(8)),
            first_psn=self.first_psn,
            max_datagram=min(max(mtu - route.overhead, datagrams.BASE_SIZE), datagrams.MAX_SIZE),
            max_eager=largest_eager(config.recv_budget),
            flow_control=config.flow_control,
            fc_wnd_size=config.fc_wnd_size,
            worker_id=worker_id,
        )

    def retire(self, connection: "Connection", peer_is_gone: bool) -> None:
        """Forget a connection that has ended, all but its counts."""
        del self.connections[connection.id]
        self.by_peer.pop((connection.address, connection.peer.connection_id), None)
        crowd = self.keepalive_groups[connection.address]
        crowd.remove(connection, peer_is_gone)
        if not crowd.size:
            del self.keepalive_groups[connection.address]
        for name, count in connection.counters.items():
            self.counters[name] += count
        self.host.handle_closed(connection)

    def _sweeper(self, interval: float, sweep: Callable[[], None]) -> Callable[[], None]:
        """A function that schedules `sweep`, unless it is scheduled already."""
        timer = Timer(lambda now, late: sweep())
        return lambda: self.timers.arm(timer, self.now + interval)

    def _report_stall(self) -> None:
        self.host.log(
            "warning",
            "senders are stalled: unread messages fill their share of recv_budget",
            recv_budget=self.pool.size,
            unexpected_bytes=self.pool.queued,
            stalled_peers=len(self.pool.starved),
        )
