"""What an incast asks of its processes."""

from dataclasses import dataclass

STALL_MODES = (
    "reader",  # the receiver reads nothing, but its worker takes messages and answers
    "frozen",  # its event loop is blocked, so the worker stands still too
)


@dataclass(frozen=True)
class Load:
    """The same for every mode, so that their results compare."""

    senders: int
    endpoints: int  # of each sender
    size: int  # bytes
    stall: float  # seconds before the receiver starts to read
    stall_mode: str  # one of STALL_MODES
    duration: float  # seconds for which it then reads
    pace: float  # messages a second; 0 is as many as it can
