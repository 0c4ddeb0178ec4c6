"""What the protocol layer knows of the connection above it."""

from typing import Protocol

from aioucx.counters import Counters
from aioucx.errors import Error
from aioucx.protocol.selection import Selection
from aioucx.wire.handshake import Parameters


class Upcalls(Protocol):
    """A connection, as its sessions see it."""

    id: int
    name: str
    peer: Parameters
    selection: Selection
    counters: Counters
    holder: object
    read_out: bool

    @property
    def round_trip(self) -> float:
        """How long the peer takes to answer, in seconds."""

    @property
    def has_long_path(self) -> bool:
        """Whether the path is a long one."""

    def wake(self) -> None:
        """There is something to send."""

    def copy_borrowed_buffers(self) -> None:
        """Copy what is in flight, so that no caller's buffer is read again."""

    def ending(self, error: Error) -> Error:
        """Mark an error as the word that this connection, or one direction, has ended."""

    def abort(self) -> None: ...

    def give_up(self, reason: object) -> None:
        """End the connection, as its stream cannot go on."""

    def handle_active_message(self) -> None: ...

    def handle_shutdown(self) -> None:
        """The peer asks us to send no more."""

    def handle_end(self, error: Error) -> None:
        """The peer's end marker has come, after all of its frames."""
