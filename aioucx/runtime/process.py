"""The only state of the whole process: its open workers, and what an exit or a fork does to them.

An exit has two steps. First, what sends have returned is delivered. The program's threads and
`atexit` hooks may still run after that, so endpoints stay usable, and each later send delivers
before it returns. Last of all, the peers are told of the endpoints that nobody closed.
"""

import atexit
import contextlib
import gc
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from aioucx.runtime import interrupts

if TYPE_CHECKING:
    from aioucx.runtime.driver import Driver

REST_TIME = 0.001  # seconds between two rounds of an exit

# Each with its socket, which the collector must not close before the driver's finaliser has run.
_drivers: "weakref.WeakKeyDictionary[Driver, object]" = weakref.WeakKeyDictionary()
_has_hooks = _is_exiting = False


def add(driver: "Driver") -> None:
    _drivers[driver] = driver.socket.raw
    _install_hooks()
    if _is_exiting:
        driver.deliver_at_once()
    protect_from_interrupts()


def remove(driver: "Driver") -> None:
    _drivers.pop(driver, None)
    release_interrupts()


def count() -> int:
    return len(_drivers)


def drivers() -> list["Driver"]:
    return [driver for ref in _drivers.keyrefs() if (driver := ref()) is not None]


def protect_from_interrupts() -> None:
    if _drivers:
        interrupts.install(lambda: any(driver.is_in_command for driver in drivers()))


def release_interrupts() -> None:
    if not _drivers:
        interrupts.uninstall()


def start_thread(thread: threading.Thread) -> bool:
    """Say whether that worked. An interpreter that shuts down refuses, or would never run it."""
    if sys.is_finalizing():
        return False
    # `start` waits for the thread, where a finaliser could wait for a lock that our caller holds.
    if collects := gc.isenabled():
        gc.disable()
    try:
        thread.start()
    except RuntimeError:
        return False
    finally:
        if collects:
            gc.enable()
    return True


def close_unclosed(unclosed: Sequence["Driver"]) -> None:
    """Close workers that the program has left, and wait until they have stopped."""
    _finish(unclosed, [driver.begin_last_close() for driver in unclosed])
    for driver in unclosed:
        driver.report_undelivered()


def _deliver() -> None:
    global _is_exiting
    _is_exiting = True
    open_drivers = drivers()
    _finish(open_drivers, [driver.begin_delivery() for driver in open_drivers])


def _finish(exiting: Sequence["Driver"], tests: list[Callable[[], bool]]) -> None:
    """Drive workers side by side, as they may be each other's peers, until each test holds."""
    try:
        while tests := [is_done for is_done in tests if not is_done()]:
            if not any([driver.run_exit_round() for driver in exiting]):  # noqa: C419  # all run
                interrupts.call_interruptibly(time.sleep, REST_TIME)
    except KeyboardInterrupt:
        for driver in exiting:
            driver.give_up_exit()
    for driver in exiting:
        driver.join()


class _ExitHook:
    """`atexit` calls its hooks, newest first, and only then lets go of them all."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def __call__(self) -> None:
        _deliver()

    def __del__(self) -> None:
        global _is_exiting
        if self._pid == os.getpid():
            _is_exiting = True
            close_unclosed(drivers())


def _end_child() -> None:
    """Its main thread has ended. Once the others have too, it calls `os._exit`."""
    _deliver()
    others = set(threading.enumerate()) - {threading.current_thread()}
    if all(thread.daemon for thread in others):
        close_unclosed(drivers())


def _skips_atexit() -> bool:
    """Whether this is a child that an older `multiprocessing` has forked."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = multiprocessing is not None and multiprocessing.parent_process() is not None
    is_spawned = multiprocessing is not None and multiprocessing.get_start_method(True) == "spawn"
    return is_child and not is_spawned and sys.version_info < (3, 13)


def _install_hooks() -> None:
    global _has_hooks, _is_exiting
    if _has_hooks:
        return
    _has_hooks = True
    if sys.is_finalizing():
        return
    atexit.register(_ExitHook())
    if _skips_atexit():
        try:
            threading._register_atexit(_end_child)  # type: ignore[attr-defined]
        except RuntimeError:  # its main thread has ended
            _deliver()


def _handle_fork() -> None:
    """A child that kept the sockets open would hide its parent's death, and hold its ports."""
    global _has_hooks, _is_exiting
    _has_hooks = _is_exiting = False
    interrupts.handle_fork()
    for driver in drivers():
        with contextlib.suppress(OSError):
            driver.handle_fork()


os.register_at_fork(after_in_child=_handle_fork)
