"""One rank of a group, from joining to leaving. Both APIs' `Group` is a thin cover for this."""

import contextlib
import dataclasses
import functools
import math
import operator
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from aioucx import objects, units
from aioucx.config import Config
from aioucx.errors import EndpointClosedError, PeerLostError
from aioucx.group import algorithms, health
from aioucx.group.algorithms import Encoded, MismatchError
from aioucx.group.calls import Calls, Endpoint, Interrupted, Worker, flush_all
from aioucx.group.environment import find_place, ranks_share_cores
from aioucx.group.exchange import Exchange, RankEnded
from aioucx.group.health import Failure, Health
from aioucx.group.meeting import Meeting, Mesh, bind
from aioucx.group.mirror import Mirror

if TYPE_CHECKING:
    from aioucx.group.reduction import Reduction

Result = TypeVar("Result")
Timeout = float | str | None

_LAST_CALL_SECONDS = 0.25  # for a message that the news of a rank's end has overtaken


class Member:
    """The program's messages have one worker, and the collectives another, so no tag is shared.

    The caller lets one collective run at a time.
    """

    def __init__(
        self,
        calls: Calls,
        rank: int,
        workers: list[Worker],
        meshes: list[Mesh],
        mirror: Mirror,
    ) -> None:
        self._worker, self._collective_worker = workers
        self._endpoints, self._peers = meshes
        self.rank, self.size = rank, len(self._endpoints)
        self.closed = False
        self._calls = calls
        self._mirror = mirror
        self._ranks = {endpoint.uid: rank for rank, endpoint in self._endpoints.items()}
        for rank, endpoint in self._endpoints.items():
            endpoint.name = f"rank {rank} at {endpoint.name}"
        self._health = Health(calls, self._peers)
        self._number = 0  # of the last collective that was called
        self._pid = os.getpid()

    @classmethod
    async def join(
        cls, calls: Calls, rank: Any, size: Any, address: Any, config: Any, timeout: Timeout
    ) -> Self:
        if config is not None and not isinstance(config, Config):
            raise TypeError(f"config must be an aioucx.Config, not {type(config).__name__}")
        place, config = find_place(rank, size, address, os.environ), config or Config()
        if config.poll_time == "auto" and ranks_share_cores(os.environ):
            # A rank that spins would keep the core from the one that it waits for.
            config = dataclasses.replace(config, poll_time=0)
        meeting = Meeting(calls, place, config, seconds(timeout))
        with contextlib.ExitStack() as on_failure:
            workers = []
            for _ in range(2):
                workers.append(bind(calls, place.address[0], 0, config))
                on_failure.callback(workers[-1].abort)
            mirror = Mirror(calls, workers[0], config)
            on_failure.callback(mirror.worker.abort)
            meshes = await meeting.connect_all(workers)
            meshes[0][place.rank] = await mirror.connect()
            on_failure.pop_all()
        return cls(calls, place.rank, workers, meshes, mirror)

    # Messages.

    def endpoint(self, rank: int) -> Endpoint:
        return self._endpoints[self._checked_rank(rank, "rank", IndexError)]

    async def recv(self, tag: int | None, timeout: float, **options: Any) -> tuple[int, Any]:
        receive, receivers = self._worker.recv, self._health.receivers
        with contextlib.suppress(Interrupted):
            async with self._calls.scope(timeout) as scope:
                receivers.append(scope)
                try:
                    if not self._health.silence:
                        return self._with_rank(await scope.receive(receive, tag, **options))
                finally:
                    receivers.remove(scope)
        while True:  # what has come can still be read
            with contextlib.suppress(TimeoutError):
                message = await self._calls.call(
                    receive, tag, timeout=_LAST_CALL_SECONDS, **options
                )
                return self._with_rank(message)
            if self._worker.probe(tag, mask=options["mask"]) is None:
                raise self._error(self._health.silence)

    def _with_rank(self, message: Any) -> tuple[int, Any]:
        return self._ranks[message.endpoint.uid], message

    # Collectives. A wrong root or array leaves the group whole if all ranks make that mistake.
    # If only some do, the numbers of their next calls differ.

    async def barrier(self, timeout: float) -> None:
        self._number += 1
        await self._run("barrier()", timeout, algorithms.agree)

    async def broadcast(self, value: object, root: int, timeout: float) -> Any:
        root = self._count_call(root)

        def algorithm(exchange: Exchange, call: str) -> Awaitable[Encoded]:
            data = _encoded(value) if self.rank == root else b""
            return algorithms.broadcast(exchange, call, data, root)

        return objects.decode(await self._run(f"broadcast(root={root})", timeout, algorithm))

    async def gather(self, value: object, root: int, timeout: float) -> list[Any] | None:
        root = self._count_call(root)
        sources = range(self.size if self.rank == root else 0)

        def algorithm(exchange: Exchange, call: str) -> Awaitable[list[Encoded]]:
            return algorithms.deliver(exchange, call, {root: _encoded(value)}, sources)

        return _decoded(await self._run(f"gather(root={root})", timeout, algorithm)) or None

    async def allgather(self, value: object, timeout: float) -> list[Any]:
        self._number += 1

        def algorithm(exchange: Exchange, call: str) -> Awaitable[list[Encoded]]:
            return algorithms.allgather(exchange, call, _encoded(value))

        return _decoded(await self._run("allgather()", timeout, algorithm))

    async def scatter(self, values: Iterable[object] | None, root: int, timeout: float) -> Any:
        root = self._count_call(root)

        def algorithm(exchange: Exchange, call: str) -> Awaitable[list[Encoded]]:
            outgoing = self._one_for_each(values) if self.rank == root else {}
            return algorithms.deliver(exchange, call, outgoing, [root])

        return _decoded(await self._run(f"scatter(root={root})", timeout, algorithm))[0]

    async def alltoall(self, values: Iterable[object], timeout: float) -> list[Any]:
        self._number += 1

        def algorithm(exchange: Exchange, call: str) -> Awaitable[list[Encoded]]:
            return algorithms.deliver(exchange, call, self._one_for_each(values), range(self.size))

        return _decoded(await self._run("alltoall()", timeout, algorithm))

    async def allreduce(self, array: object, op: str, timeout: float) -> None:
        self._number += 1
        reduction = _reduction_type()(array, op)

        def algorithm(exchange: Exchange, call: str) -> Awaitable[None]:
            return algorithms.allreduce(exchange, call, reduction)

        await self._run(f"allreduce({reduction.arguments})", timeout, algorithm)
        reduction.store()

    def give_up(self, error: BaseException) -> None:
        """A collective was cancelled, or timed out, before its turn came."""
        self._health.fail(self._own_failure(error))

    async def _run(
        self, call: str, timeout: float, algorithm: Callable[[Exchange, str], Awaitable[Result]]
    ) -> Result:
        if self.closed:
            raise self._error(None)
        scope = self._calls.scope(timeout)
        exchange = Exchange(self._calls, scope, self._peers, self.rank)
        try:
            async with scope:
                if self._health.begin(scope):
                    raise Interrupted
                result = await algorithm(exchange, f"{call} as collective {self._number}")
                await exchange.wait_all()
        except BaseException as error:
            await self._end_failed(exchange, error)
            if isinstance(error, Interrupted | RankEnded):
                raise self._error(self._health.failure) from None
            raise
        self._health.end(None)
        return result

    async def _end_failed(self, exchange: Exchange, error: BaseException) -> None:
        cancelled, failure = exchange.cancel(), None
        try:
            if isinstance(error, RankEnded):
                failure = await self._health.ask_about(error.rank)
            elif isinstance(error, Interrupted):
                failure = self._health.obstacle
        finally:
            self._health.end(failure or self._own_failure(error))
            await self._calls.finish(cancelled)

    def _count_call(self, root: int) -> int:
        self._number += 1
        return self._checked_rank(root, "root", ValueError)

    def _checked_rank(self, rank: Any, name: str, out_of_range: type[Exception]) -> int:
        try:
            number = operator.index(rank)
        except TypeError:
            raise TypeError(f"{name} must be an int, not {type(rank).__name__}") from None
        if not 0 <= number < self.size:
            raise out_of_range(f"{name} must be from 0 to {self.size - 1}, not {number}")
        return number

    def _one_for_each(self, values: Any) -> dict[int, Encoded]:
        if not isinstance(values, Iterable) or isinstance(values, dict | set | frozenset):
            raise TypeError(f"values must be a sequence, not {type(values).__name__}")
        if len(items := list(values)) != self.size:
            raise ValueError(
                f"values must have one item for each of {self.size} ranks, not {len(items)}"
            )
        return dict(enumerate(map(_encoded, items)))

    # Endings.

    async def leave(self, error: BaseException | None) -> None:
        """`error` is what ended the program's `with` block."""
        if self.closed or os.getpid() != self._pid:
            return
        if isinstance(error, SystemExit) and not error.code:
            error = None
        workers = self._worker, self._collective_worker, self._mirror.worker
        try:
            await self._find_cause(error)
            self.closed, watches = True, self._health.stop()
            if error is None:
                # In this order, whoever sees the collectives' connection end has our messages.
                for worker in workers:
                    await self._calls.call(worker.close)
            else:
                await self._leave_failed(error)
        finally:
            self.closed = True
            self._health.stop()
            for worker in workers:
                worker.abort()
        await self._calls.finish(watches)
        await self._mirror.wait_stopped()

    async def _find_cause(self, error: BaseException | None) -> None:
        """The program may be leaving because one of its own endpoints has lost a rank."""
        self._health.catch_up()
        for rank in self._peers:
            if self._endpoints[rank].closed and not self._health.has_heard_from(rank):
                cause = await self._calls.call(self._endpoints[rank].wait_closed)
                if isinstance(cause, PeerLostError):
                    self._health.fail(health.lost(rank, cause))
                elif isinstance(error, EndpointClosedError):
                    self._health.fail(health.left(rank))
        if error is not None:
            obstacle = self._health.obstacle if isinstance(error, ConnectionError) else None
            self._health.fail(obstacle or self._own_failure(error))

    async def _leave_failed(self, error: BaseException) -> None:
        failure = self._health.failure
        assert failure is not None
        if isinstance(error, ConnectionError) and failure.text not in str(error):
            error.add_note(f"In the group, {failure.text}")
        others = [self._endpoints[rank] for rank in self._peers]
        await flush_all(self._calls, [*self._peers.values(), *others])
        for endpoint in others:
            endpoint.abort(failure.text)

    def _own_failure(self, error: BaseException) -> Failure:
        """An exception's text may be private, so only a mismatch's is passed on."""
        cause = str(error) if isinstance(error, MismatchError) else type(error).__name__
        return Failure(self.rank, f"rank {self.rank} failed: {cause}")

    def _error(self, failure: Failure | None) -> Exception:
        if self.closed or failure is None:
            return EndpointClosedError("the group is closed")
        return PeerLostError(failure.text)


def seconds(timeout: Timeout) -> float:
    try:
        return math.inf if timeout is None else units.parse_timeout(timeout)
    except ValueError as error:
        raise ValueError(f"timeout={timeout!r}: {error}") from None


@functools.cache
def _reduction_type() -> type["Reduction"]:
    """NumPy is loaded only for an `allreduce`."""
    from aioucx.group.reduction import Reduction

    return Reduction


def _encoded(value: object) -> bytearray:
    """A rank decodes its own value too, so that all get the same."""
    return bytearray().join(objects.encode(value))


def _decoded(values: list[Encoded]) -> list[Any]:
    return [objects.decode(data) for data in values]
