"""Runs a listener's handler, and ends its endpoint as the handler's own end calls for."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING

from aioucx.api.host import GRACE
from aioucx.engine import Connection
from aioucx.errors import EndpointClosedError

if TYPE_CHECKING:
    from aioucx.api.endpoint import Endpoint

Handler = Callable[["Endpoint"], Awaitable[object]]


async def serve(handler: Handler, endpoint: "Endpoint") -> None:
    connection = endpoint._connection
    try:
        try:
            if inspect.isawaitable(result := handler(endpoint)):
                await result
        except Exception as error:
            if not is_orderly_end(connection, error):
                if not is_peers_doing(connection, error):
                    endpoint._log("error", "a handler failed", exc_info=error)
                endpoint.abort()
                return
        await _close_after_return(endpoint)
    except asyncio.CancelledError:
        await endpoint._close(GRACE, patient=True)
        raise
    except GeneratorExit:  # its loop is gone, and this may be any thread
        raise
    except BaseException:  # such as Ctrl-C, after which the loop may well run on
        endpoint._host.tidy(connection.close, monotonic() + GRACE)
        raise


def is_peers_doing(connection: Connection, error: BaseException) -> bool:
    """Whether a handler's exception only says that its connection ends, which is no crash."""
    return all(connection.tells_of_end(each) for each in _leaves(error))


async def _close_after_return(endpoint: "Endpoint") -> None:
    """A loss is left to the log, as there is nobody to raise it to."""
    connection = endpoint._connection
    if connection.has_eof and endpoint._am_task is not None:
        await asyncio.wait([endpoint._am_task])  # closing would discard what it has yet to do
    closed_already = connection.discarded
    endpoint._host.tidy(connection.close)
    try:
        await endpoint._wait_ended()
    finally:
        if not closed_already and (count := connection.discarded_messages):
            event = "a handler returned with messages unread, which are discarded"
            endpoint._log("warning", event, count=count)


def is_orderly_end(connection: Connection, error: BaseException) -> bool:
    closed = connection.cause is not None
    return all(
        isinstance(each, EndpointClosedError) and (closed or connection.tells_of_end(each))
        for each in _leaves(error)
    )


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """A `TaskGroup` wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error
