"""An operation that waits for something other than data."""

from collections.abc import Callable

from aioucx.protocol.operations import Operation


class Wait(Operation):
    """It describes itself for `inspect`, and its maker says how it is taken back.

    Attributes:
        call: The name of the call that waits.
        waits_for: What it waits for, in words.
        is_idle: Whether it may well take for ever, so that its caller should not drive the engine.
    """

    def __init__(
        self,
        call: str,
        waits_for: str,
        on_cancel: Callable[["Wait"], object] | None = None,
        is_idle: bool = False,
    ) -> None:
        super().__init__()
        self.call = call
        self.waits_for = waits_for
        self.is_idle = is_idle
        self._on_cancel = on_cancel

    def cancel(self) -> None:
        """The caller has stopped waiting, perhaps after it was done."""
        if self._on_cancel is not None:
            self._on_cancel(self)
