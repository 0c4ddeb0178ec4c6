"""Sends from an active-message handler, which must not hold up the messages behind it.

Such a send may wait for the peer's handler, while that waits for one of those very messages.
"""

from typing import TYPE_CHECKING

from aioucx.aio.active import ActiveMessage
from aioucx.base.steps import Steps
from aioucx.engine import Send

if TYPE_CHECKING:
    from aioucx.aio.endpoint import Endpoint

FIRST_LOOK = 0.002  # seconds after which the handler's queue is looked at again; it doubles
LAST_LOOK = 0.25
LONG_WAIT = 4.0  # seconds of holding up a queue that are worth a warning


class ReplyWatch:
    """Detaches a handler's waiting send once other messages wait for that handler."""

    __slots__ = ("_endpoint", "_held_up", "_interval", "_message", "_sends", "_timer")

    def __init__(self, endpoint: "Endpoint", sends: list[Send], message: ActiveMessage) -> None:
        self._endpoint = endpoint
        self._sends = sends
        self._message = message
        self._interval = FIRST_LOOK
        self._held_up = 0.0  # seconds
        self._look()

    def cancel(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        endpoint, message, interval = self._endpoint, self._message, self._interval
        self._timer = endpoint._driver.loop.call_later(interval, self._look)
        self._interval = min(2 * interval, LAST_LOOK)
        if message._returned:
            self.cancel()
        elif message.endpoint._connection.has_active_messages:
            endpoint._driver.run_cleanup(endpoint._connection.detach, self._sends)
            if self._held_up < LONG_WAIT <= self._held_up + interval:
                event = "an active-message handler has long waited to send, and holds up others"
                endpoint._log("warning", event, id=message.id, size=self._sends[0].size)
            self._held_up += interval


def watched(
    steps: Steps[None], endpoint: "Endpoint", sends: list[Send], message: ActiveMessage
) -> Steps[None]:
    """The steps that wait for the sends of one message, which come from a handler."""
    watch = ReplyWatch(endpoint, sends, message)
    try:
        yield from steps
    finally:
        watch.cancel()
