"""Ctrl-C waits until aioucx is at rest, so that it never fails a worker or loses a message.

While a worker is open, our handler stands in for Python's default one, or for `asyncio.Runner`'s.
It looks at the stack. In the program's code, or in a function that is `interruptible`, it acts as
they would. Elsewhere in aioucx it leaves the interrupt `pending`, for the next wait or call.
"""

import _thread
import asyncio
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FrameType
from typing import Any, TypeVar, TypeVarTuple

RETRY_TIME = 0.01  # seconds after which the signal is sent again, as the program may have gone on

_LAYERS = "aio base engine net objects protocol runtime sync transport wire"
_PROTECTED = tuple(f"aioucx.{layer}" for layer in _LAYERS.split())

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

pending = False
_interruptible: set[CodeType] = set()
_is_busy: Callable[[], bool] = bool
_replaced: Any = None  # the handler that ours stands in for, while it does
_retrying = _retried = False  # a thread will send the signal again; it has


def interruptible(function: _Function) -> _Function:
    """Ctrl-C may land in this function, and in the program's code that it calls."""
    if (code := getattr(function, "__code__", None)) is not None:  # compiled code has no frames
        _interruptible.add(code)
    return function


@interruptible
def call_interruptibly(function: Callable[[*_Arguments], _Result], *given: *_Arguments) -> _Result:
    """Make a call that may block, or that runs the program's code."""
    if pending:
        deliver()
    return function(*given)


def install(is_busy: Callable[[], bool]) -> None:
    """`is_busy` says whether this thread is in an engine, as compiled code has no frames."""
    global _is_busy, _replaced
    if _in_main_thread():
        current = signal.getsignal(signal.SIGINT)
        if current is signal.default_int_handler or _is_runners(current):
            _is_busy, _replaced = is_busy, current
            signal.signal(signal.SIGINT, _handle)


def uninstall() -> None:
    """Put back what would be there without us, unless a `Runner` now relies on ours."""
    global _replaced
    if _replaced is None or pending or _retried or not _in_main_thread():
        return
    if signal.getsignal(signal.SIGINT) is _handle:
        if (run := _running_runner(sys._getframe())) is None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        elif run.get("sigint_handler") is _replaced:
            signal.signal(signal.SIGINT, _replaced)
        else:
            return
    _replaced = None


def deliver() -> None:
    """Act on the interrupt that is pending. Call this where aioucx is at rest."""
    if pending and _in_main_thread():
        _interrupt(sys._getframe())


def handle_fork() -> None:
    global pending, _retrying, _retried
    pending = _retrying = _retried = False


def _handle(number: int, frame: FrameType | None) -> None:
    global pending, _retrying, _retried
    if _retried:
        _retrying = _retried = False
        if not pending:
            return
    if _is_protected(frame) or _is_busy():
        _defer()
    else:
        _interrupt(frame)


def _interrupt(frame: FrameType | None) -> None:
    """Do what the handler that would be there without us does."""
    global pending
    pending = False
    if (run := _running_runner(frame)) is None:
        raise KeyboardInterrupt
    # A `Runner` that found our handler has installed none, so this asks it directly.
    run["self"]._on_sigint(signal.SIGINT, frame, main_task=run["task"])


def _defer() -> None:
    global pending, _retrying
    pending = True
    if (loop := asyncio._get_running_loop()) is not None:
        loop.call_soon_threadsafe(deliver)
    if not _retrying:
        _retrying = True
        try:
            _thread.start_new_thread(_retry, ())  # `threading` takes locks that we may hold
        except RuntimeError:  # no thread is to be had
            _retrying = False


def _retry() -> None:
    global _retrying, _retried
    time.sleep(RETRY_TIME)
    _retried = True  # before the look at `pending`, so that our handler stays for the signal
    if pending and (main := threading.main_thread().ident) is not None:
        signal.pthread_kill(main, signal.SIGINT)
    else:
        _retrying = _retried = False


def _is_protected(top: FrameType | None) -> bool:
    """A loop that is interrupted in its own code may lose a callback, which could be ours."""
    if top is not None and _module(top).startswith("asyncio.") and asyncio._get_running_loop():
        return True
    for frame in _frames(top):
        if _module(frame).startswith(_PROTECTED):
            return frame.f_code not in _interruptible
    return False


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _running_runner(top: FrameType | None) -> dict[str, Any] | None:
    """The variables of the `asyncio.Runner.run` that is running its main task, if one is."""
    for frame in _frames(top):
        if frame.f_code is asyncio.Runner.run.__code__:
            variables = dict(frame.f_locals)
            return variables if "sigint_handler" in variables else None
    return None


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_runners(handler: object) -> bool:
    method = handler.func if isinstance(handler, partial) else None
    return isinstance(getattr(method, "__self__", None), asyncio.Runner)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
