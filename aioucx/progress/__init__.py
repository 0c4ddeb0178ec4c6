"""Internal: driving an engine from a thread, without an event loop.

The standby thread of `progress="thread"` and the blocking API are both made of these parts.
"""

from aioucx.progress.bell import Bell
from aioucx.progress.pump import LONGEST_PAUSE, PATIENCE, Pump, report_errors

__all__ = ["LONGEST_PAUSE", "PATIENCE", "Bell", "Pump", "report_errors"]
