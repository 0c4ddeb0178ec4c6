"""A call as its caller gave it: the method, the arguments at that moment, and the options."""

import math
from collections.abc import AsyncIterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from aioucx.rpc import wire
from aioucx.rpc.calls import Call, checked_metadata
from aioucx.services import arguments
from aioucx.services.messages import encode
from aioucx.units import seconds_of


@dataclass(frozen=True, slots=True)
class Options:
    """What `Client.options` has set."""

    timeout: float = math.inf
    metadata: dict[str, Any] = field(default_factory=dict)
    read_ahead: int | None = None

    def updated(
        self,
        timeout: float | str | None,
        metadata: Mapping[str, object] | None,
        read_ahead: int | None,
    ) -> "Options":
        changes: dict[str, Any] = {}
        if timeout is not None:
            overdue = isinstance(timeout, int | float) and timeout < 0  # as `deadline - now` can be
            changes["timeout"] = 0.0 if overdue else seconds_of(timeout, "timeout")
        if metadata is not None:
            changes["metadata"] = checked_metadata(self.metadata | checked_metadata(metadata))
        if read_ahead is not None:
            changes["read_ahead"] = arguments.positive(read_ahead, "read_ahead")
        return replace(self, **changes)


class Request:
    """The arguments are encoded at once. An error in them is kept for whoever awaits the call.

    Attributes:
        uploads: The arguments that are async iterators, by position or keyword.
        is_spent: Whether items have travelled, so that it cannot be sent again.
    """

    __slots__ = ("data", "error", "is_spent", "name", "options", "uploads")

    def __init__(
        self, name: str, args: tuple[object, ...], kwargs: dict[str, object], options: Options
    ) -> None:
        self.name = name
        self.options = options
        self.uploads: dict[int | str, AsyncIterable[object]] = {}
        self.is_spent = False
        self.error: Exception | None = None
        try:
            if not isinstance(name, str):
                raise TypeError(f"a method's name must be a str, not {type(name).__name__}")
            try:
                self.data = encode((name, args, kwargs))
            except TypeError:  # Looking for iterators only now costs the usual call nothing.
                self.data = self._encode_with_uploads(args, kwargs)
        except Exception as error:
            self.error = error

    def header(self, call: Call) -> bytes:
        """It is empty for most calls."""
        size = len(self.data) if len(self.data) > wire.LARGEST_INLINE else 0
        read_ahead = self.options.read_ahead
        if not (call.metadata or size or read_ahead or self.uploads or call._deadline < math.inf):
            return b""
        return wire.Header(call.time_left, call.metadata, size, read_ahead, [*self.uploads]).pack()

    def _encode_with_uploads(self, args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
        def plain(place: int | str, value: object) -> object:
            if not isinstance(value, AsyncIterable):
                return value
            self.uploads[place] = value
            return None

        plain_args = [plain(position, value) for position, value in enumerate(args)]
        plain_kwargs = {keyword: plain(keyword, value) for keyword, value in kwargs.items()}
        if len(self.uploads) > wire.MAX_UPLOADS:
            raise ValueError(
                f"a call may have {wire.MAX_UPLOADS} async iterators, not {len(self.uploads)}"
            )
        return encode((self.name, plain_args, plain_kwargs))
