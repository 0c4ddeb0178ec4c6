"""What a group needs from either API, so that its logic is written once."""

import contextlib
import math
from collections.abc import Callable, Coroutine, Iterable
from types import ModuleType
from typing import Any, Protocol

Worker = Any
Endpoint = Any
Future = Any
"""An `asyncio.Task`, or a future of the blocking API."""

GRACE_SECONDS = 3.0  # for a rank that fails to deliver what it has sent


class Interrupted(Exception):
    """`Scope.interrupt` has ended the waiting."""


class Scope(Protocol):
    """An async context manager for waits that the failure of another rank may end."""

    async def __aenter__(self) -> "Scope": ...

    async def __aexit__(self, *error: Any) -> None: ...

    def interrupt(self) -> None:
        """Make the block raise `Interrupted` where it waits."""

    async def receive(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call one of the receives, which lose nothing when they are cancelled."""

    async def wait(self, future: Future) -> Any:
        """The result of `Calls.start`."""


class Calls(Protocol):
    api: ModuleType
    """`aioucx` or `aioucx.sync`."""

    def time(self) -> float: ...

    async def call(
        self, function: Callable[..., Any], *args: Any, timeout: float = math.inf, **options: Any
    ) -> Any:
        """Call a function of the API that waits."""

    def start(self, endpoint: Endpoint, method: str, *args: Any) -> Future:
        """Start a `send`, `recv` or `recv_into`. They match in the order of these calls."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> Future:
        """Run a coroutine that raises nothing, in a task or a thread."""

    async def finish(self, futures: Iterable[Future]) -> None:
        """Wait until they are done, whatever their outcomes."""

    def scope(self, timeout: float) -> Scope: ...


async def flush_all(calls: Calls, endpoints: Iterable[Endpoint]) -> None:
    """Deliver what was sent, to those that take it within the grace."""
    deadline = calls.time() + GRACE_SECONDS
    for endpoint in endpoints:
        with contextlib.suppress(ConnectionError, TimeoutError):
            await calls.call(endpoint.flush, timeout=max(deadline - calls.time(), 0))
