"""Groups for asyncio."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from types import ModuleType
from typing import Any, Self, TypeVar

import aioucx
from aioucx.config import Config
from aioucx.group.calls import Endpoint, Future, Interrupted
from aioucx.group.member import Member
from aioucx.inspection import ALL_BITS

Result = TypeVar("Result")
Array = TypeVar("Array")


async def join(
    *,
    rank: int | None = None,
    size: int | None = None,
    address: tuple[str, int] | str | None = None,
    config: Config | None = None,
    timeout: float | str | None = 300,
) -> Group:
    """Join a group of processes, and return when all ranks have. They may start in any order.

    Cancelling it leaves nothing behind.

    Args:
        rank: This process's number, from 0. By default it is what the launcher has set:
            `aioucx run` or torchrun, Open MPI, PMI or Slurm.
        size: The number of ranks, with the same default.
        address: Where rank 0 listens for the others, as `(host, port)` or `"host:port"`. By
            default it is `MASTER_ADDR` and `MASTER_PORT`.
        config: The settings of the group's workers.
        timeout: How long to wait for the other ranks.

    Raises:
        ConfigError: A variable is missing or malformed, two processes have one rank, their sizes
            differ, or another job meets at that address.
        TimeoutError: A rank did not come.
        ConnectError: Rank 0 cannot listen at the address, or refuses this process.
        PeerLostError: A rank failed while the group formed.
    """
    return Group(await Member.join(_Calls(), rank, size, address, config, timeout))


class Group:
    """The processes of a job, from `join`. It is an async context manager.

    Every rank must call the same collectives in the same order. If several tasks call collectives
    at once, they run in the order of the calls. If one fails or is cancelled, all later ones raise
    at every rank.

    A collective raises `PeerLostError`, which names the rank, if a rank has failed or left. If
    ranks make different calls, the rank that notices raises `ValueError`.

    Attributes:
        rank: This process's number, from 0.
        size: The number of ranks.
    """

    def __init__(self, member: Member) -> None:
        self.rank: int = member.rank
        self.size: int = member.size
        self._member = member
        self._lock = asyncio.Lock()

    def __repr__(self) -> str:
        closed = ", closed" if self._member.closed else ""
        return f"<Group of {self.size}, as rank {self.rank}{closed}>"

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rank: int) -> aioucx.Endpoint:
        """The endpoint to a rank, all of whose tags are yours.

        That to your own rank gives back the tagged messages and the stream that you send on it.
        """
        endpoint: aioucx.Endpoint = self._member.endpoint(rank)
        return endpoint

    async def recv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> tuple[int, aioucx.Message[bytearray]]:
        """A message from any rank, and that rank. Cancelling loses nothing.

        Raises:
            PeerLostError: No such message has come, and a rank has failed or all others have left.
        """
        return await self._member.recv(tag, math.inf, mask=mask, max_size=max_size)

    async def barrier(self) -> None:
        """Return when every rank has called this."""
        await self._run_collective(self._member.barrier)

    async def broadcast(self, value: object = None, root: int = 0) -> Any:
        """Return the root's value at every rank. The other ranks' values are ignored."""
        return await self._run_collective(self._member.broadcast, value, root)

    async def gather(self, value: object, root: int = 0) -> list[Any] | None:
        """At the root, return all ranks' values in rank order. Elsewhere, return `None`."""
        return await self._run_collective(self._member.gather, value, root)

    async def allgather(self, value: object) -> list[Any]:
        """Return all ranks' values in rank order."""
        return await self._run_collective(self._member.allgather, value)

    async def scatter(self, values: Iterable[object] | None = None, root: int = 0) -> Any:
        """Return this rank's item of the root's values. The other ranks' values are ignored."""
        return await self._run_collective(self._member.scatter, values, root)

    async def alltoall(self, values: Iterable[object]) -> list[Any]:
        """Give each rank its item of `values`, and return what each has given this one."""
        return await self._run_collective(self._member.alltoall, values)

    async def allreduce(self, array: Array, op: str = "sum") -> Array:
        """Combine all ranks' arrays in place, item by item, and return `array`. It needs NumPy.

        Every rank gets the same bits. After an error or a cancellation the items are undefined.

        Args:
            array: A writable NumPy array, tensor or other buffer of numbers.
            op: `"sum"`, `"prod"`, `"min"` or `"max"`.
        """
        await self._run_collective(self._member.allreduce, array, op)
        return array

    async def close(self) -> None:
        """Deliver what was sent, and leave. It does not wait for the other ranks to leave."""
        await self._member.leave(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._member.leave(error)

    async def _run_collective(
        self, collective: Callable[..., Awaitable[Result]], *args: Any
    ) -> Result:
        try:
            await self._lock.acquire()
        except asyncio.CancelledError as error:
            self._member.note_cancelled(error)
            raise
        try:
            return await collective(*args, math.inf)
        finally:
            self._lock.release()


class _Calls:
    api: ModuleType = aioucx

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[Future, None] = {}  # the loop keeps none alive

    def time(self) -> float:
        return self._loop.time()

    async def call(
        self, function: Callable[..., Any], *args: Any, timeout: float = math.inf, **options: Any
    ) -> Any:
        async with asyncio.timeout(None if timeout == math.inf else timeout):
            return await function(*args, **options)

    def start(self, endpoint: Endpoint, method: str, *args: Any) -> Future:
        return self.spawn(getattr(endpoint, method)(*args))

    def spawn(self, work: Coroutine[Any, Any, None]) -> Future:
        self._tasks[task := self._loop.create_task(work)] = None
        task.add_done_callback(self._forget)
        return task

    async def finish(self, futures: Iterable[Future]) -> None:
        for task in futures:
            if not task.done():
                await asyncio.wait([task])

    def scope(self, timeout: float) -> _Scope:
        """Callers of this API set their own time-outs."""
        return _Scope()

    def _forget(self, task: Future) -> None:
        del self._tasks[task]
        if not task.cancelled():
            task.exception()  # the end of a connection is learnt in other ways too


class _Scope:
    """An interruption is a time-out that was moved to now, so it mixes with other cancellations."""

    def __init__(self) -> None:
        self._timeout = asyncio.timeout(None)
        self._open = False

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._open = True
        return self

    async def __aexit__(self, *error: Any) -> None:
        self._open = False
        try:
            await self._timeout.__aexit__(*error)
        except TimeoutError:
            raise Interrupted from None

    def interrupt(self) -> None:
        if self._open:
            self._open = False
            self._timeout.reschedule(asyncio.get_running_loop().time())

    async def receive(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return await function(*args, **options)

    async def wait(self, future: Future) -> Any:
        return await future
