"""The file in which the workers of a shared port find each other. Only their user can open it.

That a worker lives, and that it listens, are locks on bytes of the file, which the kernel frees
when a process ends in any way. The file's content is the `Table` that the kernel steers by.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import stat
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from aioucx.errors import UnsupportedError
from aioucx.transport.link import Address
from aioucx.wire.handshake import VERSION

PARENT = Path("/dev/shm")  # which the containers of a pod share, and systemd's services too
TAGS = range(1, 256)
SECRET_SIZE = 16
RETRY_TIME = 0.0005  # seconds between tries to lock the table

_TABLE = struct.Struct(f"<{SECRET_SIZE}sQ256p256p")
_LOCK = struct.Struct("hhqqi4x")  # `struct flock`: type, whence, start, length, pid
_WRITING, _LIVING, _LISTENING = 0, 256, 512  # the byte of each lock, to which a tag is added


class Table(NamedTuple):
    """The secret is what workers know each other's notes by. The version counts changes.

    Attributes:
        members: Their tags, in the order of their sockets' indexes.
    """

    secret: bytes
    version: int
    members: bytes
    listeners: bytes


class Roster:
    """One worker's view of it. It does not see its own locks, so it asks only about others'."""

    def __init__(self, address: Address) -> None:
        network = os.stat("/proc/thread-self/ns/net").st_ino
        name = "-".join(map(str, (VERSION, network, *address)))
        self._path = _private_directory() / name
        self._descriptor = self._open()
        self._is_enrolled = False

    def read(self) -> Table:
        data = os.pread(self._descriptor, _TABLE.size, 0)
        return Table(*_TABLE.unpack(data.ljust(_TABLE.size, b"\0")))

    def write(self, table: Table) -> None:
        os.pwrite(self._descriptor, _TABLE.pack(*table), 0)

    @contextlib.contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        """Raises `TimeoutError`, as the one who has the lock may be frozen."""
        deadline = time.monotonic() + timeout
        while not self._try_to_lock_table():
            if time.monotonic() >= deadline:
                raise TimeoutError(errno.ETIMEDOUT, f"a stopped process has locked {self._path}")
            time.sleep(RETRY_TIME)
        try:
            yield
        finally:
            self._set(_WRITING, False)

    def enrol(self) -> int:
        """Take a tag that no living worker has."""
        for tag in TAGS:
            if self._set(_LIVING + tag, True):
                self._is_enrolled = True
                return tag
        raise OSError(errno.EADDRINUSE, f"{len(TAGS)} workers share it already")

    def set_listening(self, tag: int, is_listening: bool) -> None:
        self._set(_LISTENING + tag, is_listening)

    def is_alive(self, tag: int) -> bool:
        return self._is_held(_LIVING + tag)

    def is_listening(self, tag: int) -> bool:
        return self._is_held(_LISTENING + tag)

    def delete(self) -> None:
        """The last to leave does this, with the table locked."""
        if os.fstat(self._descriptor).st_nlink:
            self._path.unlink()

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def _try_to_lock_table(self) -> bool:
        if not self._set(_WRITING, True):
            return False
        if os.fstat(self._descriptor).st_nlink or self._is_enrolled:
            return True
        deleted, self._descriptor = self._descriptor, self._open()  # as the last worker left
        os.close(deleted)
        return self._try_to_lock_table()

    def _set(self, byte: int, is_held: bool) -> bool:
        lock = _LOCK.pack(fcntl.F_WRLCK if is_held else fcntl.F_UNLCK, os.SEEK_SET, byte, 1, 0)
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, lock)
        except BlockingIOError:
            return False
        return True

    def _is_held(self, byte: int) -> bool:
        lock = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
        found = _LOCK.unpack(fcntl.fcntl(self._descriptor, fcntl.F_OFD_GETLK, lock))
        return bool(found[0] != fcntl.F_UNLCK)


def _private_directory() -> Path:
    try:
        path = _find_or_make_directory()
    except OSError as error:
        problem = f"reuse_port cannot make a directory in {PARENT}: {error.strerror}"
        raise UnsupportedError(problem) from error
    if not _is_ours(path) or path.lstat().st_mode & 0o077:
        raise UnsupportedError(f"reuse_port needs {path} to be a directory of this user's alone")
    return path


def _find_or_make_directory() -> Path:
    """Another user may take any name there, or give it up. So ours is known by its owner."""
    stem = f"aioucx-{os.geteuid()}-"
    while True:
        taken = {each for each in PARENT.iterdir() if each.name.startswith(stem)}
        if ours := list(filter(_is_ours, taken)):
            return min(ours)
        paths = (PARENT / f"{stem}{number}" for number in itertools.count())
        path = next(each for each in paths if each not in taken)
        with contextlib.suppress(FileExistsError):  # as when workers start together
            path.mkdir(0o700)
            return path


def _is_ours(path: Path) -> bool:
    """A file of ours could be another user's hard link."""
    try:
        found = path.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
