"""The listener: it accepts a worker's connections."""

from typing import TYPE_CHECKING, Self

from aioucx.aio.endpoint import Endpoint
from aioucx.base.listener import BaseListener

if TYPE_CHECKING:
    from aioucx.aio.worker import Worker


class Listener(BaseListener[Endpoint]):
    """Accepts connections to a worker.

    Leaving `async with` stops new messages, lets the handlers read what has come, and closes the
    endpoints. If no handler reads a message for three seconds, they are cancelled and a warning is
    logged. To set that limit yourself, call `shutdown`.

    Attributes:
        worker: The worker that it belongs to.
    """

    worker: "Worker"

    async def accept(self) -> Endpoint:
        """The next new endpoint, if there is no handler. Cancelling loses none.

        Raises:
            EndpointClosedError: The listener is closed, and its backlog is empty.
        """
        return await self.worker._run(self._accept())

    async def serve_forever(self) -> None:
        """Wait until the listener is closed, or its `shutdown` is over. Cancelling this closes it.

        Raises:
            PeerLostError: The worker failed, because an exception interrupted it.
        """
        await self.worker._run(self._serve_forever())

    async def shutdown(self, grace: float = 10) -> None:
        """Stop accepting, and end each endpoint without losing a request or its answer.

        Each peer is asked to send no more. Handlers read the remaining requests and finish, and
        their replies are delivered. What is left after `grace` seconds is aborted, with a warning.
        Cancelling this only stops the waiting.

        You must close the endpoints that you got from `accept`. With `auto_accept`, an endpoint
        closes once you have read its last message and come back for another.
        """
        await self.worker._finish(self._shutdown(grace))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, error_type: object, error: BaseException | None = None, *_: object
    ) -> None:
        await self.worker._finish(self._leave(error))
