"""Dask's `Comm`: Python objects over one connection."""

import asyncio
import weakref
from typing import Any

import dask.config
import distributed.comm.core
from dask.utils import parse_bytes
from distributed.comm.core import CommClosedError
from distributed.comm.utils import from_frames, to_frames

import aioucx
from aioucx.integrations.dask.addresses import format_address
from aioucx.integrations.dask.connection import Connection
from aioucx.integrations.dask.frames import Frame, pack_frames
from aioucx.integrations.dask.records import without_gaps
from aioucx.integrations.dask.workers import SharedWorker
from aioucx.services.tasks import from_finaliser


class Comm(distributed.comm.core.Comm):
    def __init__(
        self, shared: SharedWorker, endpoint: aioucx.Endpoint, deserialize: bool, dialled: str = ""
    ) -> None:
        super().__init__(deserialize)
        # Dask's `connect` reads these two by name.
        self._local_addr = format_address(*endpoint.local_address)
        self._peer_addr = dialled or format_address(*endpoint.peer_address)
        self.max_shard_size = parse_bytes(dask.config.get("distributed.comm.shard"))
        self._extra_info: dict[str, Any] = {}
        if endpoint.cipher is not None:  # the keys of Dask's own TLS comm
            self._extra_info.update(peercert=endpoint.peer_certificate, cipher=endpoint.cipher)
        self._connection = Connection(shared, endpoint)
        # Dask drops a comm without closing it once `closed()` is true. Alive until we close.
        self._finalizer = weakref.finalize(
            self, from_finaliser, shared.loop, self._connection.abort
        )
        self._finalizer.atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, Any]:
        return self._extra_info

    async def read(self, deserializers: Any = None) -> Any:
        """Receive a message. Cancelling this aborts, lest a late reply answer the next request."""
        if not self._finalizer.alive:
            raise CommClosedError(f"cannot read from {self!r}")
        try:
            frames = await self._connection.read()
        except BaseException as error:
            self.abort()
            if isinstance(error, aioucx.Error):
                raise CommClosedError(f"in {self!r}: {error}") from error
            raise
        try:
            return await from_frames(  # type: ignore[no-untyped-call]
                frames, self.deserialize, deserializers, self.allow_offload
            )
        except EOFError as error:
            self.abort()
            raise CommClosedError(f"in {self!r}: aborted on truncated data") from error
        except asyncio.CancelledError:  # while a thread deserialises the message, which is lost
            self.abort()
            raise

    async def write(self, msg: Any, serializers: Any = None, on_error: str = "message") -> int:
        """Send or queue a message as it is now, and return its size.

        A very large one is sent in place if the peer is reading, and this waits for that transfer.
        Cancelling it then aborts. For a peer that is not reading, the message is copied.
        """
        self._check_writable()
        frames = await self._to_frames(msg, serializers, on_error)
        # Most messages are a single frame of msgpack, which holds no array.
        if len(frames) > 1 and (cleared := without_gaps(msg)) is not msg:
            frames = await self._to_frames(cleared, serializers, on_error)
        self._check_writable()  # a large message is serialised in a thread, which takes time
        await self._connection.write(message := pack_frames(frames))
        return message.size

    async def close(self) -> None:
        """Send what was written, then close. A loss is logged. Cancelling this aborts."""
        if self._finalizer.detach():
            await self._connection.close()

    def abort(self) -> None:
        self._finalizer()

    def closed(self) -> bool:
        return not self._finalizer.alive or self._connection.exhausted

    async def _to_frames(self, msg: Any, serializers: Any, on_error: str) -> list[Frame]:
        frames: list[Frame] = await to_frames(  # type: ignore[no-untyped-call]
            msg,
            self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={"sender": self.local_info, "recipient": self.remote_info}
            | self.handshake_options,
            frame_split_size=self.max_shard_size,
        )
        return frames

    def _check_writable(self) -> None:
        if self.closed():
            raise CommClosedError(f"cannot write to {self!r}")
