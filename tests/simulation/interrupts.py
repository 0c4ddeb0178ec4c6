"""Exceptions at chosen lines inside the engine, as a signal handler would raise them."""

import sys
from pathlib import Path

import aioucx

_PACKAGE = Path(aioucx.__file__).parent
ENGINE = tuple(str(_PACKAGE / layer) for layer in ("engine", "protocol", "transport", "wire"))


class Interrupt(BaseException):
    pass


class Fuse:
    """Raises `Interrupt` after so many lines of the commands that it is given to run."""

    def __init__(self, lines):
        self.lines = lines

    def burn(self, command, *arguments):
        previous = sys.gettrace()
        sys.settrace(self._enter)
        try:
            return command(*arguments)
        finally:
            sys.settrace(previous)

    def _enter(self, frame, event, argument):
        # Python ignores an exception from a generator that it closes, so none is raised there.
        is_generator = frame.f_code.co_flags & 0x20
        file = frame.f_code.co_filename
        return self._count if file.startswith(ENGINE) and not is_generator else None

    def _count(self, frame, event, argument):
        if event == "line":
            self.lines -= 1
            if not self.lines:
                raise Interrupt
        return self._count
