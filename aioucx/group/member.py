"""One rank of a group, from joining to leaving. Each API's `Group` wraps this."""

import contextlib
import operator
import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Self, TypeVar

from aioucx import objects
from aioucx.config import changed, checked_config
from aioucx.errors import EndpointClosedError, PeerLostError
from aioucx.group import algorithms, failures
from aioucx.group.algorithms import Encoded, MismatchError
from aioucx.group.bootstrap import Bootstrap, Mesh, bind
from aioucx.group.calls import Calls, Endpoint, Interrupted, Worker, flush_all
from aioucx.group.environment import find_place, ranks_share_cores
from aioucx.group.exchange import Exchange, RankEnded
from aioucx.group.failures import Failure, FailureDetector
from aioucx.group.mirror import Mirror
from aioucx.units import seconds_of

Result = TypeVar("Result")
Timeout = float | str | None

_LATE_MESSAGE_SECONDS = 0.25  # for a message that the news of a rank's end has overtaken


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
        self._detector = FailureDetector(calls, self._peers)
        self._number = 0  # of the last collective that was called
        self._pid = os.getpid()

    @classmethod
    async def join(
        cls, calls: Calls, rank: Any, size: Any, address: Any, config: Any, timeout: Timeout
    ) -> Self:
        config = checked_config(config)
        place = find_place(rank, size, address, os.environ)
        if config.poll_time == "auto" and ranks_share_cores(os.environ):
            # A rank that spins would keep the core from the one that it waits for.
            config = changed(config, poll_time=0)
        # The program's limit is for its own receives. The group's must take whatever a rank sends.
        unlimited = changed(config, max_message_size=sys.maxsize)
        bootstrap = Bootstrap(calls, place, unlimited, seconds_of(timeout, "timeout"))
        with contextlib.ExitStack() as on_failure:
            workers = []
            for settings in config, unlimited:
                workers.append(bind(calls, place.address[0], 0, settings))
                on_failure.callback(workers[-1].abort)
            mirror = Mirror(calls, workers[0], unlimited)
            on_failure.callback(mirror.worker.abort)
            meshes = await bootstrap.connect_all(workers)
            meshes[0][place.rank] = await mirror.connect()
            on_failure.pop_all()
        return cls(calls, place.rank, workers, meshes, mirror)

    # Messages.

    def endpoint(self, rank: int) -> Endpoint:
        return self._endpoints[self._checked_rank(rank, "rank", IndexError)]

    async def recv(self, tag: int | None, timeout: float, **options: Any) -> tuple[int, Any]:
        receive, receivers = self._worker.recv, self._detector.receivers
        with contextlib.suppress(Interrupted):
            async with self._calls.scope(timeout) as scope:
                receivers.append(scope)
                try:
                    if not self._detector.receive_failure:
                        return self._with_rank(await scope.receive(receive, tag, **options))
                finally:
                    receivers.remove(scope)
        while True:  # what has come can still be read
            with contextlib.suppress(TimeoutError):
                message = await self._calls.call(
                    receive, tag, timeout=_LATE_MESSAGE_SECONDS, **options
                )
                return self._with_rank(message)
            if self._worker.probe(tag, mask=options["mask"]) is None:
                raise self._error(self._detector.receive_failure)

    def _with_rank(self, message: Any) -> tuple[int, Any]:
        return self._ranks[message.endpoint.uid], message

    # Collectives. A wrong root or array leaves the group whole if all ranks make that mistake.
    # If only some do, the numbers of their next calls differ.

    async def barrier(self, timeout: float) -> None:
        self._number += 1
        await self._run("barrier()", timeout, algorithms.agree)

    async def broadcast(self, value: object, root: int, timeout: float) -> Any:
        root = self._count_call(root)
        call = f"broadcast(root={root})"
        return objects.decode(await self._run(call, timeout, algorithms.broadcast, value, root))

    async def gather(self, value: object, root: int, timeout: float) -> list[Any] | None:
        root = self._count_call(root)
        call = f"gather(root={root})"
        return _decoded(await self._run(call, timeout, algorithms.gather, value, root)) or None

    async def allgather(self, value: object, timeout: float) -> list[Any]:
        self._number += 1
        return _decoded(await self._run("allgather()", timeout, algorithms.allgather, value))

    async def scatter(self, values: Iterable[object] | None, root: int, timeout: float) -> Any:
        root = self._count_call(root)
        call = f"scatter(root={root})"
        return _decoded(await self._run(call, timeout, algorithms.scatter, values, root))[0]

    async def alltoall(self, values: Iterable[object], timeout: float) -> list[Any]:
        self._number += 1
        return _decoded(await self._run("alltoall()", timeout, algorithms.alltoall, values))

    async def allreduce(self, array: object, op: str, timeout: float) -> None:
        self._number += 1
        from aioucx.group.reduction import Reduction  # which loads NumPy

        reduction = Reduction(array, op)
        call = f"allreduce({reduction.arguments})"
        await self._run(call, timeout, algorithms.allreduce, reduction)
        reduction.store()

    def note_cancelled(self, error: BaseException) -> None:
        """A collective was cancelled while it waited for an earlier one."""
        self._detector.fail(self._own_failure(error))

    async def _run(
        self, call: str, timeout: float, algorithm: Callable[..., Awaitable[Result]], *args: Any
    ) -> Result:
        if self.closed:
            raise self._error(None)
        scope, call = self._calls.scope(timeout), f"{call} as collective {self._number}"
        exchange = Exchange(self._calls, scope, self._peers, self.rank, call)
        try:
            async with scope:
                if self._detector.begin(scope):
                    raise Interrupted
                result = await algorithm(exchange, *args)
                await exchange.wait_all()
        except BaseException as error:
            await self._end_failed(exchange, error)
            if isinstance(error, Interrupted | RankEnded):
                raise self._error(self._detector.failure) from None
            raise
        self._detector.end(None)
        return result

    async def _end_failed(self, exchange: Exchange, error: BaseException) -> None:
        cancelled, failure = exchange.cancel(), None
        try:
            if isinstance(error, RankEnded):
                failure = await self._detector.cause_of_end(error.rank)
            elif isinstance(error, Interrupted):
                failure = self._detector.collective_failure
        finally:
            self._detector.end(failure or self._own_failure(error))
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
            self.closed, notices = True, self._detector.stop()
            if error is None:
                # In this order, whoever sees the collectives' connection end has our messages.
                for worker in workers:
                    await self._calls.call(worker.close)
            else:
                await self._leave_failed(error)
        finally:
            self.closed = True
            self._detector.stop()
            for worker in workers:
                worker.abort()
        await self._calls.finish(notices)
        await self._mirror.wait_stopped()

    async def _find_cause(self, error: BaseException | None) -> None:
        """The program may be leaving because one of its own endpoints has lost a rank."""
        self._detector.catch_up()
        for rank in self._peers:
            if self._endpoints[rank].closed and not self._detector.has_heard_from(rank):
                cause = await self._calls.call(self._endpoints[rank].wait_closed)
                if isinstance(cause, PeerLostError):
                    self._detector.fail(failures.lost(rank, cause))
                elif isinstance(error, EndpointClosedError):
                    self._detector.fail(failures.left(rank))
        if error is not None:
            known = (
                self._detector.collective_failure if isinstance(error, ConnectionError) else None
            )
            self._detector.fail(known or self._own_failure(error))

    async def _leave_failed(self, error: BaseException) -> None:
        failure = self._detector.failure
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


def _decoded(values: list[Encoded]) -> list[Any]:
    return [objects.decode(data) for data in values]
