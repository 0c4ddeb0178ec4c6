"""What becomes of a datagram or train whose send has failed, in either build."""

import errno
import socket
from collections import deque
from collections.abc import Callable
from typing import Protocol

from aioucx.net import linux
from aioucx.net.linux import QueuedError
from aioucx.net.routes import Source, is_gone
from aioucx.transport.link import Address
from aioucx.wire.datagrams import Buffer

MAX_REFUSALS = 1024  # kept until they are read
_FORBIDDEN = (errno.EPERM, errno.EACCES)  # by a firewall or a route of this host
_BAD_SOURCE = (errno.EINVAL, errno.ENETUNREACH, errno.EADDRNOTAVAIL)
_NO_GSO = (errno.EIO, errno.EINVAL, errno.EMSGSIZE, errno.ENOPROTOOPT, errno.EOPNOTSUPP)


class Sender(Protocol):
    """What a failure changes in a `DatagramIO`."""

    gso: bool
    on_error: Callable[[], None]
    refusals: deque[QueuedError]


def resend(
    sender: Sender, sock: socket.socket, data: Buffer, stride: int, address: Address, source: Source
) -> None:
    """Try again, as one peer's ICMP error surfaces on a call for another, and then in other ways.

    `stride` is 0 unless `data` is a train. What still fails is lost, as if on the way.
    """

    def attempt(data: Buffer, ancillary: Source) -> int:
        try:
            sock.sendmsg((data,), ancillary, 0, address)
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    sender.on_error()
    segmenting = (linux.segment_size(stride),) if stride else ()
    failure = attempt(data, source + segmenting)
    if failure in _FORBIDDEN:  # once more, to be sure that this is not news of another peer
        failure = attempt(data, source + segmenting)
    quote = bytes(data[: linux.QUOTE_SIZE])
    if failure in _BAD_SOURCE and is_gone(source):
        sender.refusals.append(QueuedError(errno.EADDRNOTAVAIL, 0, address, quote))
        source = ()
        failure = attempt(data, segmenting)
    if failure in _FORBIDDEN:
        sender.refusals.append(QueuedError(failure, 0, address, quote, prohibited=True))
    elif stride and failure in _NO_GSO:
        if failure == errno.EIO:  # the device cannot; the others are about one path
            sender.gso = False
        for start in range(0, len(data), stride):
            attempt(data[start : start + stride], source)
