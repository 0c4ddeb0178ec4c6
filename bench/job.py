"""One round, as the referee describes it to a runner."""

from dataclasses import dataclass

# The figures of one round by name, in seconds, bytes and plain fractions.
Sample = dict[str, float]

ROUND_GRACE = 30  # seconds past its length after which a round has failed


@dataclass(frozen=True, kw_only=True)
class Job:
    """What one round does.

    Attributes:
        pattern: The module of `bench.patterns` that has the timed loops.
        size: The bytes in a message.
        batch: The messages in a batch.
        seconds: How long to measure. The batch under way then is finished, and counts.
        warm_up: Whether to run untimed first, for a batch or more.
        clients: The number of sending processes.
        connections: How many each of them makes, or how many tasks share its RPC client.
        one_core: Whether all processes share one core.
        ticker: Whether each loop also runs a 1 ms ticker.
        tls: Whether the connections have TLS.
        relay: The settings of a relay between the clients and the server, if any.
    """

    pattern: str
    size: int
    batch: int
    seconds: float
    warm_up: bool
    clients: int
    connections: int
    one_core: bool
    ticker: bool
    tls: bool
    relay: dict[str, float] | None
