"""A listener's calls."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from aioucx import engine
from aioucx.base import outcomes
from aioucx.base.endpoint import BaseEndpoint
from aioucx.base.steps import Steps
from aioucx.errors import EndpointClosedError
from aioucx.net.names import plain_address
from aioucx.runtime.driver import Driver
from aioucx.runtime.interrupts import call_interruptibly
from aioucx.units import seconds_of

if TYPE_CHECKING:
    from aioucx.base.worker import BaseWorker

EndpointT = TypeVar("EndpointT", bound=BaseEndpoint[Any, Any])
Screen = Callable[[tuple[str, int]], str | None]


class BaseListener(Generic[EndpointT]):
    """What the listeners of both APIs share."""

    def __init__(
        self,
        worker: "BaseWorker[EndpointT, Any, Any]",
        handler: object,
        screen: Screen | None,
        auto_accept: bool,
    ) -> None:
        self.worker = worker
        self._driver = worker._driver
        self._lifecycle = worker._driver.lifecycle
        ask = None if screen is None else partial(_ask_screen, self._driver, screen)
        # It holds us, as a server goes on even if nobody refers to it.
        self._state = engine.Listener(handler, ask, auto_accept, holder=self)

    def __repr__(self) -> str:
        return f"<Listener on port {self.port}>"

    @property
    def port(self) -> int:
        """The UDP port to connect to."""
        return self.worker.port

    def close(self) -> None:
        """Refuse new clients. Endpoints stay open, including those that wait for `accept`."""
        self._driver.end(self._lifecycle.close_listener, self._state)

    def _accept(self) -> Steps[EndpointT]:
        if self._state.handler is not None:
            raise RuntimeError("this listener gives its endpoints to its handler, not to accept()")
        if self._state.auto_accept:
            raise RuntimeError("with auto_accept=True, endpoints do not wait for accept()")
        accept = self._driver.guard.run(self._state.accept)
        yield accept
        if accept.error is not None:
            raise copy(accept.error)
        return self.worker._endpoint_of(accept.connection)

    def _serve_forever(self) -> Steps[None]:
        watcher = self._driver.guard.run(self._state.watch_close)
        try:
            yield watcher
        finally:
            self._driver.run_cleanup(self._lifecycle.close_listener, self._state)
        if watcher.error is not None:
            raise copy(watcher.error)

    def _shutdown(self, grace: object) -> Steps[None] | None:
        seconds = seconds_of(grace, "grace")
        return self.worker._end(
            lambda caller, now: self._lifecycle.shut_down(self._state, caller, seconds, now)
        )

    def _leave(self, error: BaseException | None) -> Steps[None] | None:
        """The end of a `with` block. `accept` raises when another caller has closed it."""
        if self._driver.forked:
            return None
        from_accept = isinstance(error, EndpointClosedError) and self._state.is_closed
        fault = outcomes.fault_of(None if from_accept else error)
        return self.worker._end(
            lambda caller, now: self._lifecycle.leave_listener(self._state, caller, fault, now),
            may_wait=not isinstance(error, GeneratorExit),
        )


def _ask_screen(driver: Driver, screen: Screen, address: engine.Address) -> str | None:
    try:
        reason = call_interruptibly(screen, plain_address(address))
        if not (reason is None or isinstance(reason, str)):
            raise TypeError(f"screen must return a str or None, not {type(reason).__name__}")
    except Exception as error:
        driver.log("error", "a listener's screen failed", exc_info=error)
        return engine.SCREEN_FAILED.text
    return reason
