"""Calls of several steps."""

from collections.abc import Generator
from typing import TypeVar

from aioucx.engine import Operation

_Result = TypeVar("_Result")

Steps = Generator[Operation, None, _Result]

CHECKPOINT = Operation()
"""Needs no waiting. A long call yields it, so that others get their turn."""
CHECKPOINT.finish()
