"""Child processes that never outlive their command, and whose death is never missed.

A child runs one module-level `async def job(parent: Pipe, **arguments)` on uvloop. Arguments and
messages are JSON values; send a `Config` as `dataclasses.asdict(config)`.

    async with child_processes() as children:
        child = await children.start("the server", job, port=0)
        port = await child.receive()
"""

import asyncio
import contextlib
import json
import os
import pkgutil
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import uvloop

from aioucx.cli.errors import CommandError
from aioucx.errors import Error

LOOPBACK = "127.0.0.1"  # where a command and its children meet
_MAX_LINE_BYTES = 1 << 28
_POST_MORTEM_SECONDS = 0.5


class Pipe:
    """Messages between a parent and one of its children, in both directions."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        # Otherwise uvloop holds a write until the loop's next iteration, which a job may block.
        writer.transport.set_write_buffer_limits(0)

    @classmethod
    async def open(cls, end: socket.socket) -> "Pipe":
        """Take over one end of a socket pair."""
        return cls(*await asyncio.open_unix_connection(sock=end, limit=_MAX_LINE_BYTES))

    def send(self, value: object) -> None:
        """Send a message, or queue it if the pipe is full."""
        self._write("message", value)

    def send_failure(self, cause: str) -> None:
        """Say why this process is about to end."""
        self._write("failure", cause)

    async def receive(self) -> Any:
        """Wait for the next message."""
        return await self._inbox.get()

    async def pump(self) -> str | None:
        """Feed `receive` until the other process ends. Gives its failure, if it told of one."""
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                kind, value = json.loads(await self._reader.readuntil())
                if kind == "failure":
                    return str(value)
                self._inbox.put_nowait(value)
        return None

    async def close(self) -> None:
        """Deliver what is queued, if the other process still lives, and close."""
        self._writer.close()
        with contextlib.suppress(ConnectionError):
            await self._writer.wait_closed()

    def _write(self, kind: str, value: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps([kind, value]).encode() + b"\n")


class Children:
    """Starts the children of one `child_processes()` block."""

    def __init__(self, cleanup: contextlib.AsyncExitStack, watchers: asyncio.TaskGroup) -> None:
        self._cleanup = cleanup
        self._watchers = watchers

    async def start(self, name: str, job: Callable[..., Awaitable[None]], **arguments: Any) -> Pipe:
        """Run `job` in a new process, which errors will call `name`."""
        ours, theirs = socket.socketpair()
        pipe = await Pipe.open(ours)
        self._cleanup.push_async_callback(pipe.close)
        target = f"{job.__module__}:{job.__name__}"
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", __name__, target, json.dumps(arguments)),
                stdin=theirs.fileno(),
                start_new_session=True,  # Ctrl-C reaches the parent alone, which then cleans up
            )
        watcher = self._watchers.create_task(_watch(f"{name} (pid {process.pid})", process, pipe))
        self._cleanup.push_async_callback(_stop, process, watcher)
        return pipe


@contextlib.asynccontextmanager
async def child_processes() -> AsyncIterator[Children]:
    """A block whose children are killed when it ends. If one fails, so does the block."""
    try:
        async with asyncio.TaskGroup() as watchers, contextlib.AsyncExitStack() as cleanup:
            try:
                yield Children(cleanup, watchers)
            except ConnectionError:
                # An endpoint may notice a child's death first, but a watcher can say more.
                await asyncio.sleep(_POST_MORTEM_SECONDS)
                raise
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


def describe_exit(status: int) -> str:
    """How a process ended, from its return code."""
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


async def _watch(name: str, process: asyncio.subprocess.Process, pipe: Pipe) -> None:
    if failure := await pipe.pump():
        raise CommandError(f"{name} failed: {failure}")
    if status := await process.wait():
        raise CommandError(f"{name} {describe_exit(status)}")


async def _stop(process: asyncio.subprocess.Process, watcher: asyncio.Task[None]) -> None:
    watcher.cancel()
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()


async def _run_job(target: str, arguments: str) -> None:
    parent = await Pipe.open(socket.socket(fileno=os.dup(sys.stdin.fileno())))
    # A parent that was killed could not clean up, so the child follows it at once.
    orphaned = asyncio.create_task(parent.pump())
    orphaned.add_done_callback(lambda task: task.cancelled() or os._exit(1))
    try:
        await pkgutil.resolve_name(target)(parent, **json.loads(arguments))
    except (Error, OSError) as error:
        parent.send_failure(str(error))
    orphaned.cancel()
    await parent.close()


if __name__ == "__main__":
    uvloop.run(_run_job(*sys.argv[1:]))
