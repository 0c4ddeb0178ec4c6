"""The listener: a worker's open door."""

from typing import TYPE_CHECKING, Self

from aioucx.api.endpoint import Endpoint
from aioucx.api.reception import Reception

if TYPE_CHECKING:
    from aioucx.api.worker import Worker


class Listener:
    """Accepts connections to a worker.

    Leaving `async with` closes it and its endpoints, and joins their handlers. One that then
    neither ends nor reads a message for three seconds is cancelled, with a warning in the log.

    Attributes:
        worker: The worker that it belongs to.
    """

    def __init__(self, worker: "Worker", reception: Reception) -> None:
        self.worker = worker
        self._reception = reception

    def __repr__(self) -> str:
        return f"<Listener on port {self.port}>"

    @property
    def port(self) -> int:
        """The UDP port to connect to."""
        return self.worker.port

    async def accept(self) -> Endpoint:
        """The next new endpoint, if there is no handler. Cancelling loses none.

        Raises:
            EndpointClosedError: The listener is closed, and its backlog is empty.
        """
        return await self._reception.accept()

    async def serve_forever(self) -> None:
        """Wait until the listener is closed. Cancelling this closes it."""
        try:
            await self._reception.closed.wait()
        finally:
            self.close()

    def close(self) -> None:
        """Stop accepting. Endpoints live on, also those that still wait for `accept`."""
        self._reception.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._reception.shut_down(hurry=error_type is not None)
