"""The states of a connection, and what moves it from one to the next."""

from enum import Enum, auto


class State(Enum):
    """A reset or a migration may be under way in any of these but the last."""

    HANDSHAKE = auto()  # TLS has yet to accept both sides, so the application does not have it
    OPEN = auto()
    STOPPED = auto()  # it takes no more work, and whether its end is clean is yet to be seen
    FLUSHING = auto()  # we have closed, and what was sent is not all acknowledged
    END_SENT = auto()  # it is, and our end marker waits for its own ACK
    PEER_ENDED = auto()  # the peer's end marker has come, so ours is not needed
    BOTH_ENDED = auto()  # the two end markers have crossed
    CLOSED = auto()  # nothing of it is left in the engine


class Trigger(Enum):
    SECURED = auto()
    STOP = auto()
    CLOSE = auto()
    FLUSHED = auto()
    PEER_END = auto()
    RESET = auto()


TRANSITIONS = {
    (State.HANDSHAKE, Trigger.SECURED): State.OPEN,
    (State.HANDSHAKE, Trigger.CLOSE): State.FLUSHING,
    (State.OPEN, Trigger.CLOSE): State.FLUSHING,
    (State.OPEN, Trigger.PEER_END): State.PEER_ENDED,
    (State.OPEN, Trigger.STOP): State.STOPPED,
    (State.STOPPED, Trigger.CLOSE): State.FLUSHING,
    (State.STOPPED, Trigger.PEER_END): State.PEER_ENDED,
    (State.FLUSHING, Trigger.FLUSHED): State.END_SENT,
    (State.FLUSHING, Trigger.PEER_END): State.PEER_ENDED,
    (State.END_SENT, Trigger.PEER_END): State.BOTH_ENDED,
    (State.END_SENT, Trigger.RESET): State.FLUSHING,  # a new epoch needs its own end marker
}
"""Any other pair leaves the state as it is. `Connection.fail` leads from every state to CLOSED."""

LINGERING = (State.END_SENT, State.PEER_ENDED, State.BOTH_ENDED)
"""An end marker has told one side, and only the last ACKs are awaited."""
CLOSING = (State.FLUSHING, *LINGERING)
