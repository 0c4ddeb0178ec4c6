"""aioucx with `progress="thread"`, to show what that costs a loop that never needs it."""

from aioucx import Config
from bench.stacks import aioucx


class Stack(aioucx.Stack):
    config = Config(progress="thread")
