"""What the exception that ends a block or a handler means for a connection."""

from asyncio import CancelledError
from collections.abc import Iterator

from aioucx.engine import Connection
from aioucx.errors import EndpointClosedError

CANCELLED = "was cancelled"


def fault_of(error: BaseException | None, connection: Connection | None = None) -> str:
    """What the peer is told, or nothing if the end is clean. An exception's text stays here."""
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return ""
    if connection is not None and _is_orderly_end(connection, error):
        return ""
    if isinstance(error, CancelledError | GeneratorExit):
        return CANCELLED
    return f"raised {type(error).__name__}"


def is_crash(error: BaseException, connection: Connection) -> bool:
    """Whether a handler's exception is worth the log, and does not just tell of the peer's end."""
    return isinstance(error, Exception) and not tells_of_end(error, connection)


def tells_of_end(error: BaseException, connection: Connection) -> bool:
    return all(connection.tells_of_end(each) for each in _leaves(error))


def _is_orderly_end(connection: Connection, error: BaseException) -> bool:
    are_closes = all(isinstance(each, EndpointClosedError) for each in _leaves(error))
    return are_closes and tells_of_end(error, connection)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """A `TaskGroup` wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error
