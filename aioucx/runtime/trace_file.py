"""Writes a worker's trace: a header, and then one line of JSON for each event."""

import contextlib
import json
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from aioucx.config import Config
from aioucx.errors import ConfigError
from aioucx.net.udp import UdpSocket

FORMAT = "aioucx-trace"
VERSION = 1
_LAST_LINE = 64  # bytes kept for the line that says that the limit was reached

_encode = json.JSONEncoder(separators=(",", ":")).encode  # ASCII, so a peer's text is escaped


def open_trace(
    config: Config, socket: UdpSocket, worker: str, log: Callable[..., None]
) -> "TraceFile | None":
    """The trace of a new worker, if it is to have one. A failure closes its socket."""
    if config.trace is None:
        return None
    try:
        return TraceFile(config.trace, config.trace_limit, worker, log)
    except BaseException:
        socket.close()
        raise


class TraceFile:
    """Lines are written as soon as the engine is left, so a kill costs at most the last few.

    Attributes:
        active: Whether it takes events, which ends at its limit, a failed write, or `close`.
        unlogged_stop: Why it has stopped, until `flush` has logged that.

    Raises:
        ConfigError: No file can be made in the directory.
    """

    def __init__(self, directory: str, limit: int, worker: str, log: Callable[..., None]) -> None:
        port = worker.rpartition(":")[2]
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{port}-{secrets.token_hex(3)}"
        self.path = os.path.join(directory, f"aioucx-{name}.jsonl")
        try:
            os.makedirs(directory, exist_ok=True)
            descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise ConfigError(
                f"trace={directory!r}: cannot write there: {error.strerror}"
            ) from None
        self.active = True
        self.unlogged_stop: str | None = None
        self._lock = threading.RLock()
        self._file = open(descriptor, "wb", buffering=0)  # noqa: SIM115  # until `close`
        self._log = log
        self._started = time.monotonic()
        header = {"format": FORMAT, "version": VERSION, "worker": worker, "started": time.time()}
        self._lines = deque([_encode(header)])
        self._room = limit - _LAST_LINE - len(self._lines[0]) - 1
        self.flush()

    def record(self, event: str, fields: dict[str, Any]) -> bool:
        if not self.active:
            return False
        at = round(time.monotonic() - self._started, 6)
        line = _encode({"t": at, "event": event, **fields})
        self._room -= len(line) + 1
        if self._room < 0:
            self.active, line = False, _encode({"t": at, "event": "limit"})
        self._lines.append(line)
        return len(self._lines) == 1

    def flush(self) -> None:
        self.write()
        if (cause := self.unlogged_stop) is not None:
            self.unlogged_stop = None
            self._log("warning", "the trace stops here", file=self.path, cause=cause)

    def write(self) -> None:
        """The part of `flush` that runs no user's code, so that a standby thread may do it."""
        with self._lock:
            lines, data = self._lines, bytearray()
            if self._file.closed:
                return
            while lines:
                data += f"{lines.popleft()}\n".encode()
            try:
                while data:
                    del data[: self._file.write(data)]
            except OSError as error:
                self._stop(str(error.strerror))
            else:
                if self._room < 0 and not lines:
                    self._stop("it has reached trace_limit")

    def close(self, forked: bool) -> None:
        """End it. A forked child must not write, as the file is still its parent's."""
        if not forked:
            self.record("end", {})
            self.flush()
        self._stop(None)

    def _stop(self, cause: str | None) -> None:
        self.active, self.unlogged_stop = False, cause
        with contextlib.suppress(OSError):
            self._file.close()
