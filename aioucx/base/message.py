"""A received message."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from aioucx import objects
from aioucx.engine import format_address
from aioucx.errors import DecodeError

if TYPE_CHECKING:
    from aioucx.aio.endpoint import Endpoint

Data = TypeVar("Data", bytearray, memoryview)


@dataclass(slots=True, eq=False, repr=False)
class Message(Generic[Data]):
    """What a receive returns."""

    data: Data
    """A `bytearray` from `recv`; from `recv_into`, a `memoryview` of the part that was filled."""
    tag: int
    """The tag that it was sent with."""
    endpoint: "Endpoint"
    """The endpoint that it came through."""

    def __repr__(self) -> str:
        return f"<Message of {len(self.data)} bytes with tag {self.tag} on {self.endpoint!r}>"

    def obj(self) -> Any:
        """The value that `send_obj` sent. After `recv`, its arrays are views of `data`.

        Raises:
            DecodeError: The message holds no value.
        """
        data = self.data
        try:
            return objects.decode(data if isinstance(data, bytearray) else bytearray(data))
        except DecodeError as error:
            peer = format_address(self.endpoint.peer_address)
            failure = DecodeError(f"the message with tag {self.tag} from {peer} is {error}")
            failure.endpoint = self.endpoint
            raise failure from None
