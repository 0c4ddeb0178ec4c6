"""Groups for programs without an event loop. Here no coroutine ever suspends: its calls block."""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
import threading
import time
from collections.abc import Callable, Coroutine, Iterable
from types import ModuleType
from typing import Any, Self, TypeVar

from aioucx import sync
from aioucx.config import Config
from aioucx.group.calls import Endpoint, Future, Interrupted
from aioucx.group.member import Member, Timeout
from aioucx.inspection import ALL_BITS
from aioucx.units import seconds_of

Result = TypeVar("Result")
Array = TypeVar("Array")

_CHECK_SECONDS = 0.05  # how often a waiting call checks for an interruption


def join(
    *,
    rank: int | None = None,
    size: int | None = None,
    address: tuple[str, int] | str | None = None,
    config: Config | None = None,
    timeout: Timeout = 300,
) -> Group:
    """As `aioucx.join`, but blocking. A group's ranks need not all use the same API."""
    return Group(_run(Member.join(_Calls(), rank, size, address, config, timeout)))


class Group:
    """As `aioucx.Group`, but blocking. A context manager.

    A collective that times out, or that Ctrl-C ends, counts as cancelled.

    Attributes:
        rank: This process's number, from 0.
        size: The number of ranks.
    """

    def __init__(self, member: Member) -> None:
        self.rank: int = member.rank
        self.size: int = member.size
        self._member = member
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        closed = ", closed" if self._member.closed else ""
        return f"<Group of {self.size}, as rank {self.rank}{closed}>"

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rank: int) -> sync.Endpoint:
        """The endpoint to a rank, which may be your own."""
        endpoint: sync.Endpoint = self._member.endpoint(rank)
        return endpoint

    def recv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        max_size: int | None = None,
        timeout: Timeout = None,
    ) -> tuple[int, sync.Message[bytearray]]:
        """A message from any rank, and that rank. A timeout loses nothing."""
        return _run(
            self._member.recv(tag, seconds_of(timeout, "timeout"), mask=mask, max_size=max_size)
        )

    def barrier(self, *, timeout: Timeout = None) -> None:
        """Return when every rank has called this."""
        self._run_collective(timeout, self._member.barrier)

    def broadcast(self, value: object = None, root: int = 0, *, timeout: Timeout = None) -> Any:
        """Return the root's value at every rank."""
        return self._run_collective(timeout, self._member.broadcast, value, root)

    def gather(self, value: object, root: int = 0, *, timeout: Timeout = None) -> list[Any] | None:
        """At the root, return all ranks' values in rank order. Elsewhere, return `None`."""
        return self._run_collective(timeout, self._member.gather, value, root)

    def allgather(self, value: object, *, timeout: Timeout = None) -> list[Any]:
        """Return all ranks' values in rank order."""
        return self._run_collective(timeout, self._member.allgather, value)

    def scatter(
        self, values: Iterable[object] | None = None, root: int = 0, *, timeout: Timeout = None
    ) -> Any:
        """Return this rank's item of the root's values."""
        return self._run_collective(timeout, self._member.scatter, values, root)

    def alltoall(self, values: Iterable[object], *, timeout: Timeout = None) -> list[Any]:
        """Give each rank its item of `values`, and return what each has given this one."""
        return self._run_collective(timeout, self._member.alltoall, values)

    def allreduce(self, array: Array, op: str = "sum", *, timeout: Timeout = None) -> Array:
        """Combine all ranks' arrays in place, by `"sum"`, `"prod"`, `"min"` or `"max"`."""
        self._run_collective(timeout, self._member.allreduce, array, op)
        return array

    def close(self) -> None:
        """Deliver what was sent, and leave. It does not wait for the other ranks to leave."""
        _run(self._member.leave(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _run(self._member.leave(error))

    def _run_collective(
        self, timeout: Timeout, collective: Callable[..., Coroutine[Any, Any, Result]], *args: Any
    ) -> Result:
        """The timeout begins when any collective of another thread has ended."""
        limit = seconds_of(timeout, "timeout")
        with self._lock:
            return _run(collective(*args, limit))


def _run(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        work.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    raise AssertionError("a blocking call has suspended")


class _Calls:
    api: ModuleType = sync

    def time(self) -> float:
        return time.monotonic()

    async def call(
        self, function: Callable[..., Any], *args: Any, timeout: float = math.inf, **options: Any
    ) -> Any:
        return function(*args, timeout=None if timeout == math.inf else timeout, **options)

    def start(self, endpoint: Endpoint, method: str, *args: Any) -> Future:
        return getattr(endpoint, "i" + method)(*args)

    def spawn(self, work: Coroutine[Any, Any, None]) -> Future:
        future: Future = concurrent.futures.Future()

        def run() -> None:
            try:
                _run(work)
            finally:
                future.set_result(None)

        threading.Thread(target=run, name="aioucx group", daemon=True).start()
        return future

    async def finish(self, futures: Iterable[Future]) -> None:
        for future in futures:
            with contextlib.suppress(concurrent.futures.CancelledError):
                future.exception()

    def scope(self, timeout: float) -> _Scope:
        return _Scope(time.monotonic() + timeout)


class _Scope:
    """Polls for an interruption, since nothing can wake a blocking receive without ending it."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._interrupted = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        pass

    def interrupt(self) -> None:
        self._interrupted = True

    async def receive(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        while not self._interrupted:
            time_left = max(self._deadline - time.monotonic(), 0)
            try:
                return function(*args, timeout=min(time_left, _CHECK_SECONDS), **options)
            except TimeoutError:
                if time_left <= _CHECK_SECONDS:
                    raise TimeoutError("timed out") from None
        raise Interrupted

    async def wait(self, future: Future) -> Any:
        return await self.receive(future.result)
