"""A simulated node keeps its timers as an event loop would."""

from aioucx.engine.timers import Timer
from tests.simulation.simulator import Network, Node


def test_an_iteration_just_before_a_timer_does_not_lose_the_next_deadline():
    network, fired = Network(0), []
    node = Node(network)
    timers, first = node.engine._context.timers, network.now + 1
    network.call_at(first, node.iterate)
    for at in (first, first + 1):
        timers.arm(Timer(lambda now: fired.append(now)), at)
    network.run(3)
    assert len(fired) == 2
