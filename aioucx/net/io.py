"""The system calls that are made for each datagram, in plain Python.

Where `io.pyx` is compiled it takes this module's place, with the same interface.
"""

import socket
from collections import deque
from collections.abc import Callable, Sequence

from aioucx.net.failures import MAX_REFUSALS, Unsent, resend, send_unsent
from aioucx.net.linux import QueuedError, segment_size
from aioucx.net.routes import Source, answer_from, route_back
from aioucx.transport.link import Address, Route
from aioucx.wire.datagrams import Buffer

BUFFER_SIZE = 64 * 1024  # bytes: more than any datagram, or any batch that GRO makes
_ANCILLARY_SIZE = 128  # bytes: packet info, and GRO's segment size


class DatagramIO:
    """Reads a socket, and is the `Link` that sends on it. No call raises or waits.

    Attributes:
        buffer: Starts with what was read last, until the next `read`. Do not resize it.
        size: How many of its bytes that is: one datagram, or several that GRO joined.
        sender: The address that they came from.
        source: What an answer needs in order to come from the address that was dialled.
        buffered: How many more times `read` will succeed without a system call.
        drained: Whether the last system call left the socket empty, and nothing is buffered.
        gso: Whether a train is sent by one system call.
        on_error: Called when the socket's error queue, or `refusals`, may hold something.
        refusals: The datagrams that this host's firewall or routes forbade, or whose source
            address it has lost.
        unsent: What found the send buffer full, and all that was sent after it.
    """

    __slots__ = (
        "_address",
        "_pktinfo",
        "_socket",
        "buffer",
        "buffered",
        "drained",
        "gso",
        "on_error",
        "refusals",
        "sender",
        "size",
        "source",
        "unsent",
    )

    def __init__(self, sock: socket.socket, gso: bool, pktinfo: bool) -> None:
        self.buffer = bytearray(BUFFER_SIZE)
        self.size = self.buffered = 0
        self.sender: Address = ()
        self.source: Source = ()
        self.drained = False
        self.gso = gso
        self.on_error: Callable[[], None] = lambda: None
        self.refusals: deque[QueuedError] = deque(maxlen=MAX_REFUSALS)
        self.unsent: deque[Unsent] = deque()
        self._socket = sock
        self._address: Address = sock.getsockname()
        self._pktinfo = pktinfo

    def read(self) -> bool:
        """Take the next datagram, if there is one."""
        try:
            if self._pktinfo:
                self.size, ancillary, _, self.sender = self._socket.recvmsg_into(
                    (self.buffer,), _ANCILLARY_SIZE
                )
                for message in ancillary:
                    if message[0] != socket.IPPROTO_UDP:
                        self.source = answer_from(message)
            else:
                self.size, self.sender = self._socket.recvfrom_into(self.buffer)
        except BlockingIOError:
            self.drained = True
            return False
        except OSError:
            self.drained = False
            self.on_error()
            return False
        self.drained = False
        return True

    def route(self, address: Address, source: Source | None) -> Route:
        return route_back(self._socket.family, self._address, address, source)

    def send(self, datagram: Buffer, address: Address, source: Source) -> None:
        try:
            if self.unsent:
                raise BlockingIOError
            if source:
                self._socket.sendmsg((datagram,), source, 0, address)
            else:
                self._socket.sendto(datagram, address)
        except OSError:
            resend(self, self._socket, datagram, 0, address, source)

    def send_parts(self, parts: Sequence[Buffer], address: Address, source: Source) -> None:
        try:
            if self.unsent:
                raise BlockingIOError
            self._socket.sendmsg(parts, source, 0, address)
        except OSError:
            resend(self, self._socket, b"".join(parts), 0, address, source)

    def send_train(self, train: bytearray, stride: int, address: Address, source: Source) -> None:
        if self.gso:
            try:
                if self.unsent:
                    raise BlockingIOError
                self._socket.sendmsg((train,), (*source, segment_size(stride)), 0, address)
            except OSError:
                resend(self, self._socket, train, stride, address, source)
            return
        view = memoryview(train)
        for start in range(0, len(train), stride):
            self.send(view[start : start + stride], address, source)

    def send_unsent(self) -> None:
        send_unsent(self, self._socket)

    def cork(self) -> None:
        """Until `uncork`, small datagrams may be held back, to leave in order by one call."""

    def uncork(self) -> None:
        """Send what is held back. Corks do not nest."""

    def close(self) -> None:
        """Send what is held back, and close the socket."""
        self._socket.close()
