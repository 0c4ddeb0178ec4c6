"""The tests, and what a client and a server agree on before they run one."""

import enum
from dataclasses import dataclass, fields

from aioucx import units
from aioucx.cli.errors import CommandError

MAX_OUTSTANDING = 4096


class Pattern(enum.Enum):
    """Who does what in one iteration."""

    PING_PONG = enum.auto()
    ONE_WAY = enum.auto()
    ONE_SIDED = enum.auto()


@dataclass(frozen=True)
class Test:
    """An operation in a pattern, and how many of them are under way at once by default."""

    operation: str
    pattern: Pattern
    outstanding: int = 1


ATOMICS = ("add", "swap", "cswap")
TESTS = {
    "tag_lat": Test("tag", Pattern.PING_PONG),
    "tag_bw": Test("tag", Pattern.ONE_WAY),
    "tag_sync_lat": Test("tag_sync", Pattern.PING_PONG),
    "tag_sync_bw": Test("tag_sync", Pattern.ONE_WAY, outstanding=32),
    "stream_lat": Test("stream", Pattern.PING_PONG),
    "stream_bw": Test("stream", Pattern.ONE_WAY),
    "ucp_am_lat": Test("am", Pattern.PING_PONG),
    "ucp_am_bw": Test("am", Pattern.ONE_WAY),
    "ucp_put_lat": Test("put", Pattern.ONE_SIDED),
    "ucp_put_bw": Test("put", Pattern.ONE_SIDED, outstanding=32),
    "ucp_get": Test("get", Pattern.ONE_SIDED),
    "ucp_add": Test("add", Pattern.ONE_SIDED, outstanding=32),
    "ucp_fadd": Test("add", Pattern.ONE_SIDED),
    "ucp_swap": Test("swap", Pattern.ONE_SIDED),
    "ucp_cswap": Test("cswap", Pattern.ONE_SIDED),
}


def parse_test_name(text: str) -> str:
    """The name of a test, in any case."""
    name = units.fold(text)
    if name not in TESTS:
        raise ValueError(f"expected one of {', '.join(TESTS)}")
    return name


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One test at one size. A server builds it from a client's words, so it checks them all."""

    name: str
    size: int
    outstanding: int
    unexpected: bool
    validate: bool

    def __post_init__(self) -> None:
        for field in fields(self):
            if type(getattr(self, field.name)) is not field.type:
                raise CommandError(f"the plan's {field.name} has the wrong type")
        if self.name not in TESTS:
            raise CommandError(f"there is no test {self.name!r}")
        if self.size < (smallest := 1 if self.test.operation == "stream" else 0):
            raise CommandError(f"{self.name} needs -s {smallest} or more, not {self.size}")
        if self.test.operation in ATOMICS and self.size not in (4, 8):
            raise CommandError(f"{self.name} needs -s 4 or -s 8, not {self.size}")
        if not 1 <= self.outstanding <= MAX_OUTSTANDING:
            raise CommandError(f"-O must be from 1 to {MAX_OUTSTANDING}, not {self.outstanding}")
        if self.test.pattern is Pattern.PING_PONG and self.outstanding > 1:
            raise CommandError(f"{self.name} is a ping-pong of one message, so -O must be 1")
        if self.unexpected and self.test.operation not in ("tag", "tag_sync"):
            raise CommandError(f"-U is for the tag tests, not for {self.name}")

    @property
    def test(self) -> Test:
        """The test that it names."""
        return TESTS[self.name]

    def check_memory(self, max_message_size: int) -> None:
        """Refuse buffers beyond the setting. To validate, each outstanding operation has one."""
        needed = self.size * (self.outstanding if self.validate else 1)
        if needed > max_message_size:
            raise CommandError(
                f"the test needs {needed} bytes of buffers, "
                f"but max_message_size is {max_message_size}"
            )
