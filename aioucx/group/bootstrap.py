"""How the ranks find each other, and connect every pair.

1. Each rank dials rank 0 at the group's address, and says who it is and where its workers listen.
   That is its control connection, which lasts until the group is complete.
2. Rank 0 sends everyone the table of addresses.
3. On each of its workers, each rank dials those below it and is dialled by those above.
4. Each says that it is ready, and rank 0 answers when all are.

Whoever meets an error tells rank 0, which passes the first one on, so that all raise the same.
"""

import contextlib
import ipaddress
import math
from collections.abc import Callable, Sequence
from typing import Any

from aioucx.config import Config, changed
from aioucx.errors import ConfigError, ConnectError, DecodeError, PeerLostError, TruncatedError
from aioucx.group.calls import GRACE_SECONDS, Calls, Endpoint, Worker, flush_all
from aioucx.group.environment import Place
from aioucx.group.failures import NOTICE, Failure

_HELLO, _TABLE, _READY, _ERROR = range(1, 5)  # tags
_ERRORS = {kind.__name__: kind for kind in (ConfigError, ConnectError, PeerLostError, TimeoutError)}
_LARGEST_HELLO = 4096  # bytes
_CHECK_SECONDS = 0.25  # how often a wait checks the control connections
_MOST_NAMED = 16  # ranks in one error

Mesh = dict[int, Endpoint]


def bind(calls: Calls, root_host: str, port: int, config: Config) -> Worker:
    """A worker that every rank can reach. A group that meets on loopback stays there."""
    try:
        address = ipaddress.ip_address(root_host)
    except ValueError:
        if root_host.lower() == "localhost":
            return calls.api.Worker(root_host, port, config=config)
        with contextlib.suppress(ConnectError):  # a host without IPv6
            return calls.api.Worker("::", port, config=config)
        return calls.api.Worker("0.0.0.0", port, config=config)
    wildcard = "::" if address.version == 6 else "0.0.0.0"
    return calls.api.Worker(root_host if address.is_loopback else wildcard, port, config=config)


class Bootstrap:
    """One rank's part in forming a group."""

    def __init__(self, calls: Calls, place: Place, config: Config, timeout: float) -> None:
        self._calls = calls
        self._place = place
        self._config = config
        self._timeout = timeout
        self._deadline = calls.time() + timeout
        self._where = "{}:{}".format(*place.address)
        self._controls: dict[int, Endpoint] = {}  # to rank 0, or from there to all the others
        self._control_worker: Worker | None = None

    async def connect_all(self, workers: Sequence[Worker]) -> list[Mesh]:
        """For each worker, its endpoint to each other rank."""
        if self._place.size == 1:
            return [{} for _ in workers]
        try:
            meshes = await self._form_group(workers)
            assert self._control_worker is not None
            await self._calls.call(self._control_worker.close)
            return meshes
        except (ConfigError, ConnectionError, TimeoutError) as error:
            if (agreed := await self._agree_on(error)) is error:
                raise
            raise agreed from None
        finally:
            if self._control_worker is not None:
                self._control_worker.abort()

    async def _form_group(self, workers: Sequence[Worker]) -> list[Mesh]:
        listeners = [worker.listen(auto_accept=True) for worker in workers]
        ports = [worker.port for worker in workers]
        is_root = self._place.rank == 0
        table = await (self._collect_table(ports) if is_root else self._fetch_table(ports))
        meshes = [
            await self._dial_lower(worker, [(host, ports[index]) for host, ports in table])
            for index, worker in enumerate(workers)
        ]
        for worker, listener, mesh in zip(workers, listeners, meshes, strict=True):
            mesh |= await self._accept_higher(worker)
            listener.close()
            members = {endpoint.uid for endpoint in mesh.values()}
            for endpoint in worker.endpoints:
                if endpoint.uid not in members:
                    endpoint.abort()
        if not is_root:
            await self._send_to_all(None, _READY)
            await self._wait_until_all_are_ready(meshes[-1])
            return meshes
        for rank in self._controls:
            await self._receive(rank, _READY)
        await self._send_to_all(None, _READY)
        return meshes

    async def _wait_until_all_are_ready(self, collectives: Mesh) -> None:
        """If rank 0 is lost as it says so, others may have joined. They must not blame this one."""
        try:
            await self._receive(0, _READY)
        except PeerLostError as error:
            if self._controls[0].closed and not self._controls[0].probe(_ERROR):
                others = [endpoint for rank, endpoint in collectives.items() if rank]
                for endpoint in others:
                    await self._send(endpoint, [0, *Failure(0, str(error))], NOTICE)
                await flush_all(self._calls, others)
            raise

    async def _collect_table(self, own_ports: list[int]) -> list[Any]:
        """Rank 0's part. In the table, a host of `None` is rank 0's own."""
        try:
            worker = self._control_worker = bind(self._calls, *self._place.address, self._config)
        except ConnectError as error:
            raise ConnectError(
                f"rank 0 cannot listen at {self._where}, where another rank 0 or another job may "
                f"be: {error}"
            ) from None
        listener = worker.listen(auto_accept=True)
        entries: dict[int, Any] = {0: (None, own_ports)}
        while len(entries) < self._place.size:
            control, hello = await self._next_hello(worker, lambda: self._absent(entries, 0))
            rank, host = hello["rank"], control.peer_address[0]
            if problem := self._conflict(hello, entries):
                self._controls[-1] = control  # it is told too
                raise ConfigError(problem)
            self._controls[rank] = control
            entries[rank] = None if ipaddress.ip_address(host).is_loopback else host, hello["ports"]
            # A rank that began earlier gives up earlier, and only we know whom it waits for.
            if (deadline := self._calls.time() + hello["time_left"]) < self._deadline:
                self._deadline, self._timeout = deadline, hello["timeout"]
        listener.close()
        table = [entries[rank] for rank in range(self._place.size)]
        await self._send_to_all(table, _TABLE)
        return table

    def _conflict(self, hello: dict[str, Any], entries: dict[int, Any]) -> str | None:
        rank, size = hello["rank"], hello["size"]
        if size != self._place.size:
            return f"rank {rank} has a group size of {size}, and rank 0 of {self._place.size}"
        return f"two processes have joined as rank {rank}" if rank in entries else None

    async def _fetch_table(self, own_ports: list[int]) -> list[Any]:
        try:
            control = self._controls[0] = await self._calls.call(
                self._calls.api.connect,
                *self._place.address,
                config=changed(self._config, connect_timeout=math.inf),
                wait=True,
                timeout=self._time_left(),
            )
        except TimeoutError:
            raise self._timed_out([0]) from None
        except ConnectError as error:
            raise type(error)(f"rank {self._place.rank} cannot reach rank 0: {error}") from None
        self._control_worker = control.worker
        await self._send_to_all(self._hello(own_ports), _HELLO)
        self._deadline += GRACE_SECONDS  # for rank 0 to say who is missing
        table = await self._receive(0, _TABLE)
        return [(host or control.peer_address[0], ports) for host, ports in table]

    async def _dial_lower(self, worker: Worker, addresses: list[tuple[str, int]]) -> Mesh:
        mesh, own = {}, self._place.rank
        for rank in reversed(range(own)):  # so that not all begin with the same
            self._check_controls()
            try:
                mesh[rank] = await self._calls.call(
                    worker.connect, *addresses[rank], timeout=self._time_left()
                )
                await self._calls.call(mesh[rank].send_obj, self._hello([]), _HELLO)
            except TimeoutError:
                raise self._timed_out([rank]) from None
            except ConnectionError as error:
                raise PeerLostError(f"rank {rank} cannot be reached: {error}") from None
        return mesh

    async def _accept_higher(self, worker: Worker) -> Mesh:
        mesh: Mesh = {}
        first = self._place.rank + 1
        while len(mesh) < self._place.size - first:
            endpoint, hello = await self._next_hello(worker, lambda: self._absent(mesh, first))
            if first <= hello["rank"] < self._place.size:
                mesh.setdefault(hello["rank"], endpoint)
        return mesh

    def _hello(self, ports: list[int]) -> dict[str, Any]:
        place = self._place
        times = {"timeout": float(self._timeout), "time_left": self._time_left()}
        return {"job": place.job, "rank": place.rank, "size": place.size, "ports": ports} | times

    async def _next_hello(
        self, worker: Worker, awaited: Callable[[], list[int]]
    ) -> tuple[Endpoint, dict[str, Any]]:
        """The next of this job. Anyone else is sent away, and does the group no harm."""
        while True:
            try:
                message = await self._wait(awaited, worker.recv, _HELLO, max_size=_LARGEST_HELLO)
                hello = message.obj()
            except (DecodeError, TruncatedError):
                continue
            if not _is_hello(hello):
                message.endpoint.abort()
            elif hello["job"] == self._place.job:
                return message.endpoint, hello
            else:
                text = f"another job meets at {self._where}: give this one another MASTER_PORT"
                await self._send(message.endpoint, [ConfigError.__name__, text], _ERROR)

    async def _receive(self, rank: int, tag: int) -> Any:
        try:
            return (await self._wait(lambda: [rank], self._controls[rank].recv, tag)).obj()
        except ConnectionError:
            self._check_controls()
            raise

    async def _wait(
        self, awaited: Callable[[], list[int]], receive: Any, tag: int, **options: Any
    ) -> Any:
        while True:
            with contextlib.suppress(TimeoutError):
                timeout = min(self._time_left(), _CHECK_SECONDS)
                return await self._calls.call(receive, tag, timeout=timeout, **options)
            self._check_controls()
            if not self._time_left():
                raise self._timed_out(awaited())

    def _check_controls(self) -> None:
        """Raise if another rank has met an error, or is gone."""
        for rank, control in self._controls.items():
            if control.probe(_ERROR):
                raise PeerLostError(f"rank {rank} could not join")  # `_agree_on` reads why
        for rank, control in self._controls.items():
            if control.closed and not control.probe():
                raise PeerLostError(f"rank {rank} was lost while the group formed")

    async def _agree_on(self, own: Exception) -> Exception:
        """The error to raise: the first that rank 0 has learnt of."""
        told = [control for control in self._controls.values() if control.probe(_ERROR)]
        if self._place.rank and not told:
            await self._send_to_all(_described(own), _ERROR)
            told = list(self._controls.values())
        error = own
        for control in told[:1]:
            with contextlib.suppress(ConnectionError, TimeoutError):
                kind, text = await self._calls.call(control.recv_obj, _ERROR, timeout=GRACE_SECONDS)
                error = _ERRORS[kind](text)
        if self._place.rank == 0:
            await self._send_to_all(_described(error), _ERROR)
            await flush_all(self._calls, self._controls.values())
        return error

    async def _send_to_all(self, value: object, tag: int) -> None:
        for control in self._controls.values():
            await self._send(control, value, tag)

    async def _send(self, control: Endpoint, value: object, tag: int) -> None:
        with contextlib.suppress(ConnectionError, TimeoutError):  # the next wait finds that out
            timeout = self._time_left() + GRACE_SECONDS
            await self._calls.call(control.send_obj, value, tag, timeout=timeout)

    def _time_left(self) -> float:
        return max(self._deadline - self._calls.time(), 0.0)

    def _absent(self, present: dict[int, Any], first: int) -> list[int]:
        return [rank for rank in range(first, self._place.size) if rank not in present]

    def _timed_out(self, ranks: list[int]) -> TimeoutError:
        names = ", ".join(f"rank {rank}" for rank in ranks[:_MOST_NAMED])
        more = f" and {len(ranks) - _MOST_NAMED} more" if len(ranks) > _MOST_NAMED else ""
        return TimeoutError(
            f"{names}{more} did not join the group at {self._where} within {self._timeout:g} s"
        )


def _is_hello(hello: object) -> bool:
    match hello:
        case {
            "job": str(),
            "rank": int(rank),
            "size": int(size),
            "ports": list(),
            "timeout": float(),
            "time_left": float(),
        }:
            return 0 < rank < size
    return False


def _described(error: Exception) -> list[str]:
    names = (name for name, kind in _ERRORS.items() if isinstance(error, kind))
    return [next(names, PeerLostError.__name__), str(error)]
