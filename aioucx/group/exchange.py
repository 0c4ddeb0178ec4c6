"""The messages of one collective."""

from typing import Any

from aioucx.group.calls import Calls, Endpoint, Future, Scope

_DATA = 1  # the tag of them all. Each side knows what comes next from each rank.


class RankEnded(Exception):
    """The connection to a rank that the collective needs has ended."""

    def __init__(self, rank: int) -> None:
        self.rank = rank


Transfer = tuple[int, Future]
"""A send or receive that has started, and the rank at its other end."""


class Exchange:
    """Sends and receives by rank. A rank may be any number, and is taken modulo the size.

    Attributes:
        call: The collective's name, arguments and number, which all ranks must have in common.
    """

    def __init__(
        self, calls: Calls, scope: Scope, peers: dict[int, Endpoint], rank: int, call: str
    ) -> None:
        self.call = call
        self.rank = rank
        self.size = len(peers) + 1
        self._calls = calls
        self._scope = scope
        self._peers = peers
        self._running: dict[Future, int] = {}

    def send(self, rank: int, data: Any) -> Transfer | None:
        """Start a send, unless it can be done at once. The collective ends only when it is."""
        rank %= self.size
        try:
            # A send that was started may not have begun, and this one must not pass it.
            if not self._running and self._peers[rank].try_send(data, _DATA):
                return None
        except ConnectionError:
            raise RankEnded(rank) from None
        return self._start(rank, "send", data, _DATA)

    async def recv(self, rank: int) -> bytearray:
        rank %= self.size
        try:
            message = await self._scope.receive(self._peers[rank].recv, _DATA)
        except ConnectionError:
            raise RankEnded(rank) from None
        data: bytearray = message.data
        return data

    def start_recv(self, rank: int) -> Transfer:
        return self._start(rank % self.size, "recv", _DATA)

    def start_recv_into(self, rank: int, buffer: Any) -> Transfer:
        return self._start(rank % self.size, "recv_into", buffer, _DATA)

    async def wait(self, transfer: Transfer | None) -> Any:
        if transfer is None:
            return None
        rank, future = transfer
        try:
            result = await self._scope.wait(future)
        except ConnectionError:
            raise RankEnded(rank) from None
        del self._running[future]
        return result

    async def wait_all(self) -> None:
        for future, rank in list(self._running.items()):
            await self.wait((rank, future))

    def cancel(self) -> list[Future]:
        """Take back what has not finished. Its buffers are free once the futures are done."""
        return [future for future in self._running if future.cancel()]

    def _start(self, rank: int, method: str, *args: Any) -> Transfer:
        future = self._calls.start(self._peers[rank], method, *args)
        self._running[future] = rank
        return rank, future
