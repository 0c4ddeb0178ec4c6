"""Senders that never run out of data, and what they make of a link."""

from aioucx.config import Config
from aioucx.testing.faults import Faults
from tests.simulation.scene import post, send, take
from tests.simulation.simulator import Network, Node, Task

MBIT = 1e6 / 8
MIB = 1024 * 1024


def wide_area(rtt, rate=100 * MBIT, **faults):
    """A link with a queue of one round trip."""
    return Faults(delay=rtt / 2, bandwidth=rate, queue=int(rate * rtt), **faults)


class Flow:
    """One task sends messages of one size, each after the last, and another receives them."""

    def __init__(self, client, server, size=4 * MIB):
        self.client, self.server, self.network = client, server, client.network
        dial = client.connect(server.address)
        assert self.network.run(10, until=lambda: dial.done)
        self.near, self.far = dial.connection, server.opened[-1]
        self._message = bytes(size)

    def start(self, tasks=1):
        for _ in range(tasks):
            Task(self.client, self._send())
            Task(self.server, self._receive())
        return self

    @property
    def delivered(self):
        return self.far.session.reader.offset

    def _send(self):
        while True:
            yield send(self.near, self._message)

    def _receive(self):
        while True:
            yield (receive := post(self.far))
            assert len(take(receive)) == len(self._message)


def flow_over(faults, size=4 * MIB, sender=None, receiver=None, mtu=1500, **settings):
    """A flow between two new nodes, with these arguments for each."""
    network, config = Network(0, faults, mtu), Config(**settings)
    client = Node(network, config, **sender or {})
    return Flow(client, Node(network, config, **receiver or {}), size)


def rates(flows, warm_up, seconds):
    """Each flow's delivered bytes a second."""
    flows[0].network.run(warm_up)
    before = [flow.delivered for flow in flows]
    flows[0].network.run(seconds)
    return [(flow.delivered - at) / seconds for flow, at in zip(flows, before, strict=True)]


def share(flow, warm_up=5.0, seconds=3.0):
    """The part of its link that a flow fills."""
    return rates([flow], warm_up, seconds)[0] / flow.network.faults.bandwidth


def fairness(shares):
    """Jain's index."""
    return sum(shares) ** 2 / (len(shares) * sum(each**2 for each in shares))
