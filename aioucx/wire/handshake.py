"""Handshake datagrams, and the parameters that they carry.

They name the client's connection id, and hold the wire version where other datagrams have their
generation. HELLO and REJECT keep their layout in every version, so that a mismatch can be told.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple, Self

import msgpack

from aioucx.wire import datagrams
from aioucx.wire.datagrams import Buffer, MalformedError

VERSION = 2
MAGIC = 0x58435561  # "aUCX", in the PSN field
COOKIE_SIZE = 24
HELLO_PADDING = 200  # makes a HELLO larger than any answer, so that we amplify nothing
MAX_REASON_SIZE = 512
MAX_ARRAY_LENGTH = 32  # in an unknown field, as msgpack allocates what an array claims
_ALIKE = ("max_datagram", "max_eager", "flow_control", "fc_wnd_size")  # in most peers


class RefusalCode(IntEnum):
    """Why a client is not let in. A REJECT has it in the ACK field of its header."""

    OTHER = 0
    VERSION = 1
    NOT_LISTENING = 2
    CLOSING = 3
    TLS_MISMATCH = 4
    BUSY = 5  # with TLS handshakes, so the client may try again
    BACKLOG_FULL = 6
    SCREENED = 7
    NO_BUDGET = 8
    WRONG_WORKER = 9
    STRANGER = 10  # another user or host, without TLS


class Refusal(NamedTuple):
    """The code is for programs to act on, and the text is for people."""

    code: RefusalCode
    text: str

    def pack(self, client_id: int) -> bytes:
        """The REJECT datagram."""
        body = pack_reason(self.text)
        return datagrams.pack(datagrams.REJECT, VERSION, client_id, MAGIC, self.code, body=body)

    @classmethod
    def unpack(cls, code: int, body: bytes) -> Self:
        known = code in list(RefusalCode)
        return cls(RefusalCode(code) if known else RefusalCode.OTHER, unpack_reason(body))


def pack(kind: int, client_id: int, body: Buffer) -> bytes:
    """One handshake datagram."""
    return datagrams.pack(kind, VERSION, client_id, MAGIC, body=body)


def echo_of(cookie: bytes) -> int:
    """How a CHALLENGE names the cookie that it replaces. Where there is none, that is 0."""
    return int.from_bytes(cookie[-4:], "little")


def pack_challenge(client_id: int, cookie: bytes, replaced: bytes) -> bytes:
    echo = echo_of(replaced)
    return datagrams.pack(datagrams.CHALLENGE, VERSION, client_id, MAGIC, room=echo, body=cookie)


def pack_wait(client_id: int, cookie: bytes, finished: int) -> bytes:
    """A CHALLENGE that says to wait. Its ACK field changes with `finished`, and is not 0."""
    ack = finished % datagrams.WRAP + 1
    return datagrams.pack(datagrams.CHALLENGE, VERSION, client_id, MAGIC, ack, body=cookie)


def pack_reason(reason: str) -> bytes:
    """The text of a refusal, an abort or a faulty end."""
    return reason.encode(errors="replace")[:MAX_REASON_SIZE]


def unpack_reason(body: bytes) -> str:
    """A peer's reason, with no character left that a terminal or log would act on."""
    text = body[:MAX_REASON_SIZE].decode(errors="replace")
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


@dataclass(frozen=True, slots=True, kw_only=True)
class Parameters:
    """What one side tells the other about itself, as a msgpack map.

    Unknown keys are ignored, and a missing one has its default.
    """

    connection_id: int
    first_psn: int
    max_datagram: int
    max_eager: int
    flow_control: str
    fc_wnd_size: int
    worker_id: bytes = b""  # from a client: the worker whose packed address it dialled
    tag: bytes = b""  # on a shared port: which of its workers this is
    tls: bool = False
    declines: bool = False  # from a client: it refuses the server, and says so for the log

    def pack(self) -> bytes:
        return msgpack.packb({name: getattr(self, name) for name in self.__slots__})

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        try:
            given: Any = msgpack.unpackb(body, max_array_len=MAX_ARRAY_LENGTH)
            self = cls(**{name: given[name] for name in cls.__slots__ if name in given})
        except (ValueError, TypeError, KeyError) as error:
            raise MalformedError(f"unreadable handshake parameters: {error!r}") from None
        if not (
            _within(self.connection_id, 0, 2**64)
            and _within(self.first_psn, 0, 2**32)
            and _within(self.max_datagram, datagrams.BASE_SIZE, 2**16)
            and _within(self.max_eager, 0, 2**64)
            and _within(self.fc_wnd_size, 1, 2**32)
            and self.flow_control in ("credit", "window", "none")
            and isinstance(self.worker_id, bytes)
            and isinstance(self.tag, bytes)
            and len(self.tag) <= 1
            and isinstance(self.tls, bool)
            and isinstance(self.declines, bool)
        ):
            raise MalformedError("handshake parameters out of range")
        return replace(self, **{name: _shared(getattr(self, name)) for name in _ALIKE})


@lru_cache(32)
def _shared(value: Hashable) -> Any:
    """One copy for all peers that are alike. Their own would be a tenth of an endpoint."""
    return value


def _within(value: object, start: int, stop: int) -> bool:
    return isinstance(value, int) and start <= value < stop
