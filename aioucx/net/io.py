"""The system calls that are made for each datagram, in plain Python.

Where `io.pyx` is compiled it takes this module's place, with the same interface.
"""

import errno
import socket
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache

from aioucx.net import linux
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
        on_error: Called when the socket's error queue may hold something.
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
        "sender",
        "size",
        "source",
    )

    def __init__(self, sock: socket.socket, gso: bool, pktinfo: bool) -> None:
        self.buffer = bytearray(BUFFER_SIZE)
        self.size = self.buffered = 0
        self.sender: Address = ()
        self.source: Source = ()
        self.drained = False
        self.gso = gso
        self.on_error: Callable[[], None] = lambda: None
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

    def route(self, address: Address, source: Source) -> Route:
        return route_back(self._socket.family, self._address, address, source)

    def send(self, datagram: Buffer, address: Address, source: Source) -> None:
        try:
            if source:
                self._socket.sendmsg((datagram,), source, 0, address)
            else:
                self._socket.sendto(datagram, address)
        except OSError:
            self._retry((datagram,), address, source)

    def send_parts(self, parts: Sequence[Buffer], address: Address, source: Source) -> None:
        try:
            self._socket.sendmsg(parts, source, 0, address)
        except OSError:
            self._retry(parts, address, source)

    def send_train(self, train: bytearray, stride: int, address: Address, source: Source) -> None:
        if self.gso:
            ancillary = (*source, _segment_size(stride))
            try:
                self._socket.sendmsg((train,), ancillary, 0, address)
                return
            except OSError:
                failure = self._retry((train,), address, ancillary)
            if failure not in linux.GSO_REFUSALS:
                return
            self.gso = failure != errno.EIO  # the device cannot; the others are about one path
        view = memoryview(train)
        for start in range(0, len(train), stride):
            self.send(view[start : start + stride], address, source)

    def cork(self) -> None:
        """Until `uncork`, small datagrams may be held back, to leave in order by one call."""

    def uncork(self) -> None:
        """Send what is held back. Corks do not nest."""

    def close(self) -> None:
        """Send what is held back, and close the socket."""
        self._socket.close()

    def _retry(self, parts: Sequence[Buffer], address: Address, ancillary: Source) -> int | None:
        """Try again, as one peer's ICMP error surfaces on a call for another. Give the errno."""
        self.on_error()
        try:
            self._socket.sendmsg(parts, ancillary, 0, address)
        except OSError as error:
            return error.errno
        return None


@lru_cache(64)
def _segment_size(stride: int) -> tuple[int, int, bytes]:
    return socket.IPPROTO_UDP, linux.UDP_SEGMENT, struct.pack("H", stride)
