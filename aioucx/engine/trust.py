"""Who may be a peer. The rule is the same for a client, a server, and an address moved to."""

from enum import Enum

from aioucx.config import Config
from aioucx.config.credentials import Credentials

REFUSED_STRANGER = "refused a stranger"  # the event in the log
REMEDIES = (
    "Run `aioucx keygen FILE`, unless the peer has a key file already, and set AIOUCX_KEY_FILE to "
    "a copy of that file at both ends. "
    "Or, if you trust everyone who can reach them, set AIOUCX_INSECURE=yes at both ends"
)


class Origin(Enum):
    """Whose socket is at an address. Each value goes on from "the peer"."""

    OURS = "is our own user or root, on this host"
    OTHER_USER = "belongs to another user"
    OTHER_HOST = "is on another host, or in another network namespace"
    NO_SOCKET = "has an address of this host, but no socket there"
    UNKNOWN = "has an owner that could not be looked up"


def allows(origin: Origin, credentials: Credentials | None, config: Config) -> bool:
    """Whether to talk to a peer, given our side of the connection's TLS, if it has any."""
    has_tls = credentials is not None and (credentials.server_side or credentials.verifies_peer)
    return origin is Origin.OURS or has_tls or config.insecure


def explain(peer: str, origin: Origin, credentials: Credentials | None = None) -> str:
    """Why a peer is not allowed, and what to do about it."""
    if credentials is None:
        return f"{peer} {origin.value}, and no key is in use. {REMEDIES}"
    return (
        f"{peer} {origin.value}, and the ssl= context verifies no certificate. "
        f"Give it the server's authority, or drop ssl= and use a key file. {REMEDIES}"
    )
