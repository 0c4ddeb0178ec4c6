"""Every exception that aioucx defines."""

from typing import Any


class Error(Exception):
    """The base of all of aioucx's exceptions.

    Attributes:
        endpoint: The endpoint that the error is about, or `None`. It is not copied or pickled.
    """

    endpoint: Any = None

    end_of: int | None = None  # internal: the id of the connection whose end it reports

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "endpoint"}
        return type(self), self.args, state


class ConnectError(Error, ConnectionError):
    """No connection was made: the host is unknown, silent or refused, or the port is taken."""


class TlsRefusedError(ConnectError):
    """One side lacks TLS or does not accept the other's certificate, so a retry will not help."""


class EndpointClosedError(Error, ConnectionError):
    """The endpoint, listener or worker was closed cleanly, here or by the peer."""


class EndpointResetError(Error, ConnectionError):
    """A reset discarded what was in flight or unread. The endpoint stays open."""


class PeerLostError(Error, ConnectionError):
    """The peer died, restarted, aborted or did not end cleanly.

    Messages that were not flushed may not have arrived.
    """


class PeerTimeoutError(PeerLostError):
    """The peer did not answer within `peer_timeout`, or took nothing for `close_timeout`."""


class ConfigError(Error, ValueError):
    """A setting has a value that makes no sense."""


class DecodeError(Error, ValueError):
    """A message, packed key or packed address is not in the expected format."""


class RemoteAccessError(Error):
    """A put, get or atomic was out of bounds, was not permitted, or used an unmapped region."""


class WithdrawnError(Error):
    """The sender cancelled a message after a probe or an active-message handler claimed it."""


class UnsupportedError(Error):
    """This platform or mode cannot do what the call needs."""


class ForkedError(Error, RuntimeError):
    """A forked child tried to use a worker or endpoint of its parent."""


class TruncatedError(Error, ValueError):
    """A message did not fit its receive. It is discarded, and the endpoint stays open.

    Attributes:
        size: The size of the message, in bytes.
        limit: The most that the receive could take.
        tag: The message's tag.
    """

    def __init__(self, peer: str, size: int, limit: int, tag: int) -> None:
        super().__init__(peer, size, limit, tag)
        self.size = size
        self.limit = limit
        self.tag = tag

    def __str__(self) -> str:
        return (
            f"a message of {self.size} bytes with tag {self.tag} from {self.args[0]} "
            f"does not fit in {self.limit} bytes"
        )
