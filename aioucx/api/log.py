"""Structured logs, through the standard `aioucx` logger."""

import logging
from collections import Counter
from collections.abc import MutableMapping
from time import monotonic
from typing import Any

PERIOD = 10.0  # seconds
MAX_EVENTS = 20  # of one kind in a period, as a peer can cause most of them at will

_logger = logging.getLogger("aioucx")
_logger.addHandler(logging.NullHandler())


class Log:
    """One worker's log. A record has its fields as attributes, and as text in its message."""

    def __init__(self, worker: str) -> None:
        import structlog  # not at the top, as it imports Rich wherever that is installed

        self._render = structlog.processors.KeyValueRenderer(sort_keys=True)
        self._log = structlog.wrap_logger(
            _logger,
            processors=[self._add_text, structlog.stdlib.render_to_log_kwargs],
            wrapper_class=structlog.stdlib.BoundLogger,
            context_class=dict,
        ).bind(worker=worker)
        self._period_ends = 0.0
        self._counts: Counter[str] = Counter()
        self._suppressed: Counter[str] = Counter()

    def __call__(self, level: str, event: str, **fields: object) -> None:
        if not _logger.isEnabledFor(getattr(logging, level.upper())):
            return
        if (now := monotonic()) > self._period_ends:
            self._period_ends = now + PERIOD
            self._counts.clear()
        self._counts[event] += 1
        if self._counts[event] > MAX_EVENTS:
            self._suppressed[event] += 1
            return
        if suppressed := self._suppressed.pop(event, 0):
            fields["suppressed"] = suppressed
        getattr(self._log, level)(event, **fields)

    def _add_text(
        self, logger: object, level: str, event: MutableMapping[str, Any]
    ) -> MutableMapping[str, Any]:
        fields = {key: event[key] for key in event.keys() - {"event", "exc_info"}}
        return {**event, "event": f"{event['event']} {self._render(logger, level, fields)}"}
