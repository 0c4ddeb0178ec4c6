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
MAX_UNSENT = 1024  # datagrams and trains that wait for room in the send buffer; more are lost
_FORBIDDEN = (errno.EPERM, errno.EACCES)  # by a firewall or a route of this host
_BAD_SOURCE = (errno.EINVAL, errno.ENETUNREACH, errno.EADDRNOTAVAIL)
_NO_GSO = (errno.EIO, errno.EINVAL, errno.EMSGSIZE, errno.ENOPROTOOPT, errno.EOPNOTSUPP)

Unsent = tuple[bytes, int, Address, Source]


class Sender(Protocol):
    """What a failure changes in a `DatagramIO`."""

    gso: bool
    on_error: Callable[[], None]
    refusals: deque[QueuedError]
    unsent: deque[Unsent]


def resend(
    sender: Sender, sock: socket.socket, data: Buffer, stride: int, address: Address, source: Source
) -> None:
    """Take what a send has failed to send, or what must not pass those that are `unsent`.

    `stride` is 0 unless `data` is a train.
    """
    if sender.unsent:
        send_unsent(sender, sock)
    else:
        sender.on_error()
    keep = bool(sender.unsent) or not _try_again(sender, sock, data, stride, address, source)
    if keep and len(sender.unsent) < MAX_UNSENT:
        sender.unsent.append((bytes(data), stride, address, source))


def send_unsent(sender: Sender, sock: socket.socket) -> None:
    while sender.unsent and _try_again(sender, sock, *sender.unsent[0]):
        sender.unsent.popleft()


def _try_again(
    sender: Sender, sock: socket.socket, data: Buffer, stride: int, address: Address, source: Source
) -> bool:
    """One peer's ICMP error surfaces on a call for another, so try again, and then in other ways.

    Return false if the send buffer is full. What fails otherwise is lost, as if on the way.
    """

    def attempt(data: Buffer, ancillary: Source) -> int:
        try:
            sock.sendmsg((data,), ancillary, 0, address)
        except OSError as error:
            if error.errno != errno.EAGAIN:
                sender.on_error()
            return error.errno or errno.EIO
        return 0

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
    return failure != errno.EAGAIN
