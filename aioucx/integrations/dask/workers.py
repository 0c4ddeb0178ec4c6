"""The aioucx workers that one loop's listeners and comms share, with their receive budgets."""

import asyncio
import errno
import os
from collections.abc import Coroutine
from typing import Any

import dask.config

import aioucx
from aioucx.config import SETTINGS
from aioucx.integrations.dask.frames import HUGE_FRAME
from aioucx.services.tasks import Tasks

# Loops in several threads change this, so iterate only over a copy.
_open: list["SharedWorker"] = []


def _config() -> aioucx.Config:
    """The settings that suit Dask, except where an `AIOUCX_…` variable says otherwise."""
    settings = {
        # Dask counts on the kernel to take data, and a close, while a loop is blocked.
        "progress": "thread",
        # Polling would take the GIL and the core from the threads that run tasks.
        "poll_time": 0,
        # As over TCP, a smaller frame is delivered whether or not the peer is reading.
        "rndv_thresh": HUGE_FRAME,
        "accept_backlog": dask.config.get("distributed.comm.socket-backlog"),
    }
    return aioucx.Config(
        **{name: value for name, value in settings.items() if not SETTINGS[name].source(os.environ)}
    )


class SharedWorker:
    """A worker that closes when the last of its users ends: a spawned task or a `with` block."""

    def __init__(self, host: str, port: int) -> None:
        self.worker = aioucx.Worker(host, port, config=_config())
        self.loop = asyncio.get_running_loop()
        self.listening = False
        self._users = 0
        self._tasks = Tasks()
        _open.append(self)

    def __enter__(self) -> None:
        self._users += 1

    def __exit__(self, *exc_info: object) -> None:
        self._release()

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._tasks.add(asyncio.create_task(job))
        self._users += 1
        task.add_done_callback(lambda _: self._release())
        return task

    def _release(self) -> None:
        self._users -= 1
        if not self._users:
            _open.remove(self)
            self.worker.abort()  # its endpoints have ended, and this frees the port at once


def _on_this_loop() -> list[SharedWorker]:
    loop = asyncio.get_running_loop()
    return [shared for shared in _open.copy() if shared.loop is loop]


def worker_at(host: str, port: int) -> SharedWorker:
    """A worker to listen with: a new one, unless a stopped listener's comms still hold the port.

    An empty host is every address, of both families if this machine has IPv6.
    """
    if not host:
        try:
            return worker_at("::", port)
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
        host = "0.0.0.0"
    for shared in _on_this_loop():
        if (shared.worker.host, shared.worker.port) == (host, port) and not shared.listening:
            return shared
    return SharedWorker(host, port)


def worker_sending_from(source: str) -> SharedWorker:
    """A worker to connect with, from a local IP address: a new one only if none here can."""
    hosts = (source, "::") if ":" in source else (source, "::", "0.0.0.0")
    for shared in _on_this_loop():
        if shared.worker.host in hosts:
            return shared
    return SharedWorker(source, 0)
