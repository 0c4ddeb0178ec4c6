"""The client's end of a call's uploads: a task for each iterator, which keeps to its window."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Coroutine
from typing import Any

import aioucx
from aioucx.rpc import wire
from aioucx.rpc.request import Request
from aioucx.rpc.windows import SendWindow
from aioucx.services.messages import encode
from aioucx.services.tasks import spawn


class UploadSenders:
    """No iterator is read before the method reads its argument."""

    _endpoint: aioucx.Endpoint
    _first_number: int

    def __init__(self, request: Request) -> None:
        self._request = request
        self._windows = [SendWindow(0) for _ in request.uploads]

    def attach(self, endpoint: aioucx.Endpoint, call_number: int) -> int:
        """Learn where the call has gone. Gives how many numbers after its own the uploads take."""
        self._endpoint, self._first_number = endpoint, call_number + 1
        return len(self._windows)

    def grant(self, notice: bytearray) -> None:
        if len(notice) == 1 + wire.UPLOAD_GRANT.size:
            index, size = wire.UPLOAD_GRANT.unpack_from(notice, 1)
            if index < len(self._windows):
                self._windows[index].grow(size)
                return
        raise aioucx.DecodeError("the server's reply is a grant for no upload")

    async def run_beside(self, exchange: Coroutine[Any, Any, Any]) -> Any:
        """An iterator's exception cancels the call, so that the method never sees a false end."""
        call = spawn(exchange)
        senders = [spawn(self._send(*each)) for each in enumerate(self._request.uploads.values())]
        tasks = [call, *senders]
        try:
            while not call.done():
                running = [task for task in tasks if not task.done()]
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for sender in senders:
                    if sender.done():
                        sender.result()
            return call.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _send(self, index: int, items: AsyncIterable[object]) -> None:
        window = self._windows[index]
        await window.wait()
        self._request.is_spent = True
        iterator = aiter(items)
        try:
            async for item in iterator:
                window.spend(len(data := encode((item,))))
                await self._send_part(index, data)
                await window.wait()
            await self._send_part(index, wire.END)
        finally:
            if isinstance(iterator, AsyncGenerator):
                await iterator.aclose()

    async def _send_part(self, index: int, data: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # which the call's receive raises too
            await wire.send_part(self._endpoint, self._first_number + index, data)
