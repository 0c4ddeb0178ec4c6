"""Real engines on a simulated network, in virtual time. One seed gives one history."""

import errno
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any

from aioucx.config import Config
from aioucx.engine import Attempt, Connection, Engine, Job, Listener, Operation, Origin
from aioucx.errors import Error
from aioucx.stats import Stats
from aioucx.testing.faults import Faults
from aioucx.testing.network import OVERHEAD, Packet, ReceiveBuffer, VirtualNetwork, split_train
from aioucx.transport.link import Address, Route, format_address
from aioucx.wire.datagrams import Buffer

PORT = 7000
LAN = Faults(delay=50e-6)

Program = Generator[Operation, None, None]
"""Application code, which yields each operation that it waits for."""


class Network(VirtualNetwork[Address]):
    """Links between nodes.

    Attributes:
        mapped: The address at which others see a node, after `remap`.
        icmp: Whether a datagram to a dead node is reported to its sender.
    """

    def __init__(self, seed: int = 0, faults: Faults = LAN, mtu: int = 1500) -> None:
        super().__init__(seed, faults)
        self.mtu = mtu
        self.nodes: dict[Address, Node] = {}
        self.mapped: dict[Address, Address] = {}
        self.icmp = False
        self._unmapped: dict[Address, Address | None] = {}  # `None` for an address given up
        self._hosts = count(1)

    def new_address(self) -> Address:
        return f"node{next(self._hosts)}", PORT

    def remap(self, node: Address, seen_as: Address) -> None:
        """Have a NAT show a node at a new address, and forget the one before."""
        self._unmapped[self.address_of(node)] = None
        self.mapped[node], self._unmapped[seen_as] = seen_as, node

    def address_of(self, node: Address) -> Address:
        """Where others see a node."""
        return self.mapped.get(node, node)

    def node_at(self, address: Address) -> "Node | None":
        """Who gets what is sent there."""
        inner = self._unmapped.get(address, address)
        return None if inner is None else self.nodes.get(inner)

    def partition(self, one: Address, other: Address) -> None:
        self.link(one, other).partitioned = self.link(other, one).partitioned = True

    def heal(self) -> None:
        """End every partition."""
        for link in self.links.values():
            link.partitioned = False

    def carry(self, source: Address, destination: Address, datagrams: Iterable[bytes]) -> None:
        """Put datagrams on a link, which decides their fate."""
        link = self.link(source, self._unmapped.get(destination) or destination)
        source = self.address_of(source)
        self.transmit(link, (Packet(source, destination, data) for data in datagrams))

    def deliver(self, *packets: Packet) -> None:
        for packet in packets:
            if node := self.node_at(packet.destination):
                node.handle_arrival(packet)
            elif self.icmp:
                self.refuse(packet)

    def refuse(self, packet: Packet) -> None:
        """Tell a packet's sender that it met a closed port."""
        if sender := self.node_at(packet.source):
            sender.call_soon(partial(sender.handle_refusal, packet))


class Node:
    """A process with one worker: an engine's link and driver. It accepts every client.

    Args:
        address: That of a node that was killed, to restart it.
        latency: Seconds from a wake-up to the loop's iteration, in which the socket fills.
        reads: How many batches one iteration takes from the socket.
    """

    def __init__(
        self,
        network: Network,
        config: Config | None = None,
        *,
        address: Address | None = None,
        first_psn: int = 1,
        gro: bool = True,
        latency: float = 10e-6,
        reads: int = 16,
    ) -> None:
        self.network = network
        self.config = config or Config()
        self.address = address or network.new_address()
        self.socket = ReceiveBuffer(2 * self.config.socket_buffer, gro)  # Linux doubles it
        self.opened: list[Connection] = []
        self.logged: list[tuple[str, str]] = []
        self.running = True
        self._latency = latency
        self._reads = reads
        self._ready: list[Callable[[], object]] = []
        self._iteration_is_due = False
        self._deadline = self._timer_at = math.inf
        random_bytes = network.random.randbytes
        name, size = format_address(self.address), self.socket.size
        self.engine = Engine(name, self.config, self, self, size, random_bytes, first_psn)
        self.run = self.engine.guard.run
        network.nodes[self.address] = self
        self.listen()

    def listen(self) -> None:
        self.run(self.engine.lifecycle.listen, Listener(None, None, auto_accept=True), None)

    def connect(self, address: Address, worker_id: bytes = b"") -> Attempt:
        now = self.network.now
        return self.run(self.engine.connect, self.route(address, None), now, now, worker_id)

    def stats(self) -> Stats:
        return self.engine.stats(self.socket.drops)

    def freeze(self) -> None:
        """Stop the loop, as a debugger would. The socket goes on filling."""
        self.running = False

    def thaw(self) -> None:
        if self.network.nodes.get(self.address) is self:
            self.running = True
            self.request_transmit()

    def kill(self) -> None:
        self.running = False
        del self.network.nodes[self.address]

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._ready.append(callback)
        self.request_transmit()

    @property
    def alive(self) -> bool:
        return self.network.nodes.get(self.address) is self

    def handle_arrival(self, packet: Packet) -> None:
        self.socket.add(packet.source, packet.data)
        self.request_transmit()

    def handle_refusal(self, packet: Packet) -> None:
        error = packet.data, packet.destination, errno.ECONNREFUSED, "the port is closed"
        self.run(self.engine.handle_unreachable, *error, self.network.now)

    def iterate(self) -> None:
        """One pass of the event loop: the socket, timers, the application, and transmission."""
        engine, now = self.engine, self.network.now
        for _ in range(min(self._reads, len(self.socket.batches))):
            if not self.alive:  # its socket has closed meanwhile
                break
            source, data = self.socket.pop()
            self.run(engine.handle_read, bytearray(data), len(data), source, None, now)
        if self._deadline <= now:
            self._deadline = self._timer_at = math.inf
            self.run(engine.handle_timers, now)
        ready, self._ready = self._ready, []
        for callback in ready:
            callback()
        self._iteration_is_due = False
        self.run(engine.transmit, now)
        if self._ready or (self.alive and self.socket.batches):
            self.request_transmit()

    # What an engine needs of its link.

    @property
    def drained(self) -> bool:
        return not self.socket.batches

    unsent: Sequence[object] = ()  # its send buffer is never full

    def send_unsent(self) -> None:
        pass

    def route(self, address: Address, source: Any) -> Route:
        return Route(address, self.address[0], self.network.mtu, OVERHEAD, same_host=False)

    def send(self, datagram: Buffer, address: Address, source: Any) -> None:
        self.send_parts([datagram], address, source)

    def send_parts(self, parts: Sequence[Buffer], address: Address, source: Any) -> None:
        datagram = b"".join(parts)
        assert len(datagram) + OVERHEAD <= self.network.mtu, "the kernel would refuse this size"
        self.network.carry(self.address, address, [datagram])

    def send_train(self, train: bytearray, stride: int, address: Address, source: Any) -> None:
        self.network.carry(self.address, address, split_train(train, stride))

    # And of its driver.

    def set_deadline(self, at: float) -> None:
        self._deadline = min(self._deadline, at)
        if at < self._timer_at:
            self._timer_at = at
            self.network.call_at(max(at, self.network.now), partial(self._handle_timer, at))

    def request_transmit(self) -> None:
        if self.running and not self._iteration_is_due:
            self._iteration_is_due = True
            self.network.call_at(self.network.now + self._latency, self._iterate_if_running)

    def identify(self, address: Address, source: Any) -> Origin:
        return Origin.OURS

    def check_caller(self) -> bool:
        return True

    def call_aside(self, call: Callable[[], None], command: Callable[[], None]) -> None:
        call()
        self.run(self.engine.resume, command, self.network.now)

    def handle_failure(self, error: Error) -> None:
        self.kill()

    def handle_opened(self, connection: Connection) -> None:
        self.opened.append(connection)

    def handle_closed(self, connection: Connection) -> None:
        pass

    def handle_read_out(self, connection: Connection) -> None:
        pass

    def start_handler(self, job: Job) -> None:
        pass

    def cancel_job(self, job: Job) -> None:
        pass

    def stop(self) -> None:
        self.kill()

    def handle_active_message(self, connection: Connection) -> None:
        pass

    def log(self, level: str, event: str, **fields: object) -> None:
        self.logged.append((level, event))

    def _handle_timer(self, at: float) -> None:
        if at == self._timer_at:
            self._timer_at = math.inf
            self.request_transmit()

    def _iterate_if_running(self) -> None:
        if self.running:
            self.iterate()
        else:
            self._iteration_is_due = False


class Cancelled(BaseException):
    """Raised in a program whose task is cancelled."""


class Task:
    """Runs a program on a node as asyncio would: it resumes, or learns of its cancellation, in a
    later iteration, by when its operation may have finished."""

    def __init__(self, node: Node, program: Program) -> None:
        self.done = False
        self._node = node
        self._program = program
        self._awaited: Operation | None = None
        self._cancelled = self._woken = self._left = False
        self._resume()

    def cancel(self) -> None:
        if not self.done and not self._cancelled:
            self._cancelled, self._left = True, not self._woken
            self.wake(None)

    def wake(self, operation: Operation | None) -> None:
        if not self._woken:
            self._woken = True
            self._node.call_soon(self._resume)

    def has_left(self, operation: Operation) -> bool:
        return self._left

    def _resume(self) -> None:
        if self._awaited is not None:
            self._awaited.waiter = None
        try:
            operation = self._program.throw(Cancelled) if self._cancelled else next(self._program)
            while operation.done:
                operation = next(self._program)
        except (StopIteration, Cancelled):
            self.done = True
        else:
            self._awaited, operation.waiter = operation, self
            self._cancelled = self._woken = self._left = False
