"""One call of `connect`: when to look the name up, which address to try next, when to give up."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from aioucx.engine.attempt import Attempt
from aioucx.errors import ConnectError, Error, TlsRefusedError

HEAD_START = 0.25  # seconds that one address has before the next is tried as well (RFC 8305)
FIRST_PAUSE = 0.01  # seconds between tries while nobody listens; it doubles
LONGEST_PAUSE = 0.25
LOOKUP_INTERVAL = 1.0  # seconds between look-ups while an address is silent

Target = TypeVar("Target", bound=Hashable)


class Dial(Generic[Target]):
    """Its attempts may be on several engines, so it belongs to none, and its caller polls it.

    Where ICMP is hidden a wrong address only times out, so the next does not wait long for it.
    But no two start together: a server on both would see a client that vanishes.

    Args:
        start: Starts an attempt whose `connect_timeout` began at the given time, or raises
            `ConnectError`.
        wait: Whether to try again, until the time-out, while nobody listens or the name is unknown.

    Attributes:
        running: The attempts that are under way. The caller cancels them when it is done.
    """

    def __init__(
        self, start: Callable[[Target, float], Attempt], connect_timeout: float, wait: bool
    ) -> None:
        self.running: dict[Attempt, Target] = {}
        self._start = start
        self._timeout = connect_timeout
        self._waits = wait
        self._untried: deque[Target] = deque()
        self._errors: dict[Target | None, Error] = {}  # the look-up's is under `None`
        self._lookups = 0
        self._began = self._start_at = self._retry_at = -math.inf
        self._refresh_at = self._crowded_since = math.inf
        self._pause = FIRST_PAUSE
        self._found_nobody = False

    @property
    def lookup_at(self) -> float:
        """When the caller is to look the name up, and call `handle_lookup`."""
        if self._untried:
            return math.inf
        return min(self._retry_at, self._refresh_at if self.running else math.inf)

    @property
    def deadline(self) -> float:
        """When to `poll` again, unless an attempt finishes sooner."""
        return self._start_at if self._untried else self.lookup_at

    def handle_lookup(self, found: Sequence[Target] | ConnectError, now: float) -> None:
        """Take the name's addresses, or the error that says that it has none yet."""
        self._lookups += 1
        if self._lookups == 1:
            self._began = now
        self._retry_at = math.inf
        self._refresh_at = self._within_timeout(now + LOOKUP_INTERVAL, now)
        if isinstance(found, ConnectError):
            self._errors[None] = found
            self._retry_later(now)
        else:
            self._errors.pop(None, None)
            self._untried += (each for each in found if each not in self.running.values())

    def poll(self, now: float) -> tuple[Attempt, Target] | None:
        """Start what is due, and return the attempt that has succeeded, if one has.

        Raises:
            ConnectError: None will.
        """
        while True:
            for attempt in [each for each in self.running if each.done]:
                target = self.running.pop(attempt)
                if attempt.error is None:
                    return attempt, target
                self._handle_failure(attempt, attempt.error, target, now)
            if not self._untried or now < self._start_at:
                break
            target = self._untried.popleft()
            try:
                attempt = self._start(target, now if self._lookups == 1 else self._began)
            except ConnectError as error:
                self._errors[target] = error
            else:
                self.running[attempt], self._start_at = target, now + HEAD_START
        if not self.running and self.deadline == math.inf:
            raise self._joined_error()
        return None

    def _handle_failure(self, attempt: Attempt, error: Error, target: Target, now: float) -> None:
        self._start_at = now
        if attempt.crowded_out:
            self._crowded_since = min(self._crowded_since, now)
        if attempt.crowded_out and now < self._crowded_since + self._timeout:
            self._untried.appendleft(target)
        elif attempt.timed_out:  # ICMP is rationed, so an earlier try may have learnt more
            self._errors.setdefault(target, error)
        elif attempt.nobody_listens:
            self._errors[target] = error
            self._retry_later(now)
        else:  # somebody answered, so waiting will not help
            self._errors[target] = error
            self._waits, self._retry_at, self._refresh_at = False, math.inf, math.inf

    def _retry_later(self, now: float) -> None:
        self._found_nobody = True
        if self._retry_at == math.inf:
            self._retry_at = self._within_timeout(now + self._pause, now)
            self._pause = min(2 * self._pause, LONGEST_PAUSE)

    def _within_timeout(self, at: float, now: float) -> float:
        """That time, or the last at which a try still has a chance. After that, never."""
        last = self._began + self._timeout - FIRST_PAUSE
        return min(at, last) if self._waits and now < last else math.inf

    def _joined_error(self) -> ConnectError:
        """One error with every address's cause, and the first `errno`."""
        errors = [each for each in self._errors.values() if isinstance(each, ConnectError)]
        text = "; ".join(error.strerror or str(error) for error in errors)
        if self._waits and self._found_nobody:
            text += f", and nobody listened within connect_timeout={self._timeout:g} s"
        number = next((error.errno for error in errors if error.errno), None)
        by_tls = any(isinstance(error, TlsRefusedError) for error in errors)
        kind = TlsRefusedError if by_tls else ConnectError
        return kind(number, text) if number else kind(text)
