"""ucxx's `Listener`."""

import functools
import inspect
import traceback
import weakref
from collections.abc import Callable

import aioucx
from aioucx.integrations.ucxx._context import Context
from aioucx.integrations.ucxx._endpoint import Endpoint
from aioucx.integrations.ucxx._log import log

Handler = Callable[[Endpoint], object]


class Listener:
    """Calls its handler with each new endpoint. Dropping the last reference closes it."""

    def __init__(self, context: Context, handler: Handler, port: int) -> None:
        self._context = context
        self._running: set[int] = set()  # the ids of the connections whose handlers run
        # Nothing that the context holds may refer to the listener itself.
        admit = functools.partial(_admit, context, handler, self._running)
        self._port = context.listen(port, admit)
        self._finalizer = weakref.finalize(self, context.stop_listening, self._port)
        context.handles.add(self)

    @property
    def ip(self) -> str:
        """The address that it is bound to."""
        return self._context.settings.host

    @property
    def port(self) -> int:
        """The port that clients connect to."""
        return self._port

    @property
    def active_clients(self) -> int:
        """How many handlers are running."""
        return len(self._running)

    @property
    def closed(self) -> bool:
        """Whether it has stopped listening."""
        return not self._finalizer.alive or self._context.task.done()

    def close(self) -> None:
        """Stop listening. Its endpoints and their handlers live on."""
        self._finalizer()


def _admit(
    context: Context, handler: Handler, running: set[int], endpoint: aioucx.Endpoint
) -> None:
    running.add(uid := endpoint.uid)  # first, as an eager task starts the handler at once
    task = context.spawn(_handle(handler, Endpoint(context, endpoint)))
    task.add_done_callback(lambda _: running.discard(uid))


async def _handle(handler: Handler, endpoint: Endpoint) -> None:
    try:
        if inspect.isawaitable(result := handler(endpoint)):
            await result
    except Exception:
        # As text: a log record that kept the traceback would keep the endpoint open.
        log.error("listener callback failed\n%s", traceback.format_exc())
