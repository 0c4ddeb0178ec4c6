"""The blocking listener: it accepts a worker's connections."""

from typing import TYPE_CHECKING, Self

from aioucx.base.listener import BaseListener
from aioucx.sync.driver import Timeout
from aioucx.sync.endpoint import Endpoint

if TYPE_CHECKING:
    from aioucx.sync.worker import Worker


class Listener(BaseListener[Endpoint]):
    """As `aioucx.Listener`, but blocking. Each call of its handler has a thread of its own.

    A thread cannot be cancelled. So if a handler outlasts a close or a shutdown, its endpoint is
    ended and its thread runs on.

    Attributes:
        worker: The worker that it belongs to.
    """

    worker: "Worker"

    def accept(self, *, timeout: Timeout = None) -> Endpoint:
        """The next new endpoint, if there is no handler. A timeout loses none.

        Raises:
            EndpointClosedError: The listener is closed, and its backlog is empty.
        """
        return self.worker._run(self._accept(), timeout)

    def serve_forever(self, *, timeout: Timeout = None) -> None:
        """Wait until it is closed, or its `shutdown` is over. Ctrl-C or a timeout closes it."""
        self.worker._run(self._serve_forever(), timeout)

    def shutdown(self, grace: float = 10) -> None:
        """Stop accepting, and end each endpoint without losing a request or its answer.

        What is left after `grace` seconds is aborted, with a warning.
        """
        self.worker._finish(self._shutdown(grace))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None = None, *_: object) -> None:
        self.worker._finish(self._leave(error))
