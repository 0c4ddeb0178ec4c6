"""Handshake datagrams, and the parameters that they carry.

They name the client's connection id, and hold the wire version where other datagrams have their
generation. HELLO and REJECT keep their layout in every version, so that a mismatch can be told.
"""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, Self

import msgpack

from aioucx.wire import datagrams
from aioucx.wire.datagrams import Buffer, MalformedError

VERSION = 1
MAGIC = 0x58435561  # "aUCX", in the PSN field
COOKIE_SIZE = 24
HELLO_PADDING = 200  # makes a HELLO larger than any answer, so that we amplify nothing
MAX_REASON_SIZE = 512
EOF_FEATURE = "eof"
WIDE_FEATURE = "wide-window"
BUNDLES_FEATURE = "bundles"
PATIENCE_FEATURE = "patient-acks"
TLS_FEATURE = "tls"  # a side that uses it lists it as required
COMMIT_FEATURE = "commit"
SPARE_SLOTS_FEATURE = "spare-slots"
FEATURES = frozenset(  # those that we know, and offer
    {
        EOF_FEATURE,
        WIDE_FEATURE,
        BUNDLES_FEATURE,
        PATIENCE_FEATURE,
        TLS_FEATURE,
        COMMIT_FEATURE,
        SPARE_SLOTS_FEATURE,
    }
)
_ALIKE = ("max_datagram", "max_eager", "flow_control", "fc_wnd_size", "features")  # in most peers


def pack(kind: int, client_id: int, body: Buffer) -> bytes:
    """One handshake datagram."""
    return datagrams.pack(kind, VERSION, client_id, MAGIC, body=body)


def pack_reason(reason: str) -> bytes:
    """The body of a REJECT."""
    return reason.encode(errors="replace")[:MAX_REASON_SIZE]


def unpack_reason(body: bytes) -> str:
    """A peer's reason, with no character left that a terminal or log would act on."""
    text = body[:MAX_REASON_SIZE].decode(errors="replace")
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def unknown_features(names: list[str]) -> str:
    """How every release refuses a side that requires these."""
    return f"a required feature is unknown: {names}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Parameters:
    """What one side tells the other about itself, as a msgpack map.

    Unknown keys are ignored, and a missing one has its default. So a new field needs a default
    that describes an older release.
    """

    connection_id: int
    first_psn: int
    max_datagram: int
    max_eager: int
    flow_control: str
    fc_wnd_size: int
    worker_id: bytes = b""  # from a client: the worker whose packed address it dialled
    required: tuple[str, ...] = ()  # features without which the sender will not talk
    features: tuple[str, ...] = ()  # those that the sender offers

    def pack(self) -> bytes:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if not self.features:
            del values["features"]
        return msgpack.packb(values)

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        try:
            given: Any = msgpack.unpackb(body, use_list=False)
            self = cls(
                **{each.name: given[each.name] for each in fields(cls) if each.name in given}
            )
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
            and _are_names(self.required)
            and _are_names(self.features)
        ):
            raise MalformedError("handshake parameters out of range")
        return replace(self, **{name: _shared(getattr(self, name)) for name in _ALIKE})

    def objection(self) -> str | None:
        """Why we cannot talk to the side that sent these, if we cannot."""
        unknown = sorted(set(self.required) - FEATURES)
        return unknown_features(unknown) if unknown else None


@lru_cache(32)
def _shared(value: Hashable) -> Any:
    """One copy for all peers that are alike. Their own would be a tenth of an endpoint."""
    return value


def _are_names(value: object) -> bool:
    return isinstance(value, tuple) and all(isinstance(name, str) for name in value)


def _within(value: object, start: int, stop: int) -> bool:
    return isinstance(value, int) and start <= value < stop
