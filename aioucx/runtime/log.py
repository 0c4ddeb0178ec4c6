"""Structured logs, through the standard `aioucx` logger."""

import logging
import sys
import traceback
from collections import Counter
from collections.abc import Callable, MutableMapping
from functools import cache
from typing import Any

from aioucx.engine import REFUSED_STRANGER

PERIOD = 10.0  # seconds
MAX_EVENTS = 20  # of one kind in a period, as a peer can cause most of them at will
# With errors, these reach stderr even if logging is not configured, as asyncio's own do.
ALWAYS_HEARD = frozenset(
    {
        REFUSED_STRANGER,
        "messages may be lost",
        "a handler returned with messages unread, which are discarded",
        "a peer's reset discarded unread messages",
        "aborting endpoints that outlast the shutdown",
    }
)

_logger = logging.getLogger("aioucx")


class Log:
    """One worker's log. A record has its fields as attributes, and as text in its message."""

    def __init__(self, worker: str, clock: Callable[[], float]) -> None:
        self.is_muted = False
        self._clock = clock
        self._worker = worker
        self._period_ends = 0.0
        self._counts: Counter[str] = Counter()
        self._suppressed: Counter[str] = Counter()

    @property
    def is_configured(self) -> bool:
        return _logger.hasHandlers()

    def wants(self, level: str, event: str) -> bool:
        if self.is_muted:
            return False
        is_heard = level == "error" or event in ALWAYS_HEARD or self.is_configured
        return is_heard and _logger.isEnabledFor(getattr(logging, level.upper()))

    def __call__(self, level: str, event: str, **fields: object) -> None:
        if not self.wants(level, event):
            return
        if (now := self._clock()) > self._period_ends:
            self._period_ends = now + PERIOD
            self._counts.clear()
        self._counts[event] += 1
        if self._counts[event] > MAX_EVENTS:
            self._suppressed[event] += 1
            return
        if suppressed := self._suppressed.pop(event, 0):
            fields["suppressed"] = suppressed
        try:
            getattr(load(), level)(event, worker=self._worker, **fields)
        except Exception:  # a user's handler or filter, which `logging` would report like this
            traceback.print_exc(file=sys.stderr)


def needs_loading() -> bool:
    """Whether connections are logged, and `load` has yet to be called."""
    return not load.cache_info().currsize and _logger.isEnabledFor(logging.INFO)


@cache
def load() -> Any:
    """Import structlog, which is slow, and give its logger."""
    import structlog  # only for the first record, as it imports Rich wherever that is installed

    render = structlog.processors.KeyValueRenderer(sort_keys=True)

    def add_text(logger: object, level: str, event: MutableMapping[str, Any]) -> dict[str, Any]:
        fields = {key: event[key] for key in event.keys() - {"event", "exc_info"}}
        return {**event, "event": f"{event['event']} {render(logger, level, fields)}"}

    return structlog.wrap_logger(
        _logger,
        processors=[add_text, structlog.stdlib.render_to_log_kwargs],
        wrapper_class=structlog.stdlib.BoundLogger,
        context_class=dict,
    ).bind()
