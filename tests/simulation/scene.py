"""A client and a server on a simulated network, for tests that arrange each step themselves."""

from aioucx.config import Config
from aioucx.wire import datagrams
from aioucx.wire.frames import ALL_BITS, TAG_CHANNEL
from tests.simulation.simulator import LAN, Network, Node, Packet

TIME_LIMIT = 30.0  # virtual seconds
SETTLING_TIME = 0.01  # in which the first grants of a new epoch are acknowledged, on a LAN


class Scene:
    """`near` is the client's end of the connection, and `far` the server's.

    `sent` has every packet, those too for which `drop` was true.
    """

    def __init__(self, faults=LAN, mtu=1500, seed=0, first_psn=1, gro=True, **settings):
        self.network = Network(seed, faults, mtu)
        self.network.tap = self._tap
        self.sent = []
        self.drop = lambda packet: False
        self.config = Config(**settings)
        self.server = Node(self.network, self.config, first_psn=first_psn, gro=gro)
        self.client = Node(self.network, self.config, first_psn=first_psn, gro=gro)
        self.near, self.far = self.connect(self.client)
        self.run(SETTLING_TIME)

    def connect(self, client=None):
        """Another connection to the server, by default from a new node."""
        dial = self.finish((client or Node(self.network, self.config)).connect(self.server.address))
        assert dial.error is None
        return dial.connection, self.server.opened[-1]

    def run(self, seconds=1.0):
        self.network.run(seconds)

    def wait(self, condition, within=TIME_LIMIT):
        assert self.network.run(within, until=condition), "the condition never came to hold"

    def finish(self, operation, within=TIME_LIMIT):
        self.wait(lambda: operation.done, within)
        return operation

    def read(self, connection, tag=None):
        """The next message's bytes."""
        return take(self.finish(post(connection, tag)))

    def exchange(self, near=None, far=None):
        """Assert that the next message each way is one that is sent now."""
        for sender, receiver in (
            (near or self.near, far or self.far),
            (far or self.far, near or self.near),
        ):
            send(sender, text := b"at %f" % self.network.now)
            assert self.read(receiver) == text

    def forge(self, kind, psn=0, ack=None, room=0, body=b"", generation=None):
        """A packet for `far` that looks like one of `near`. By default it ACKs nothing new."""
        far = self.far
        ack = far.epoch.send_stream.window.acked_psn if ack is None else ack
        generation = far.generation if generation is None else generation
        psn, ack = psn & datagrams.WRAP, ack & datagrams.WRAP
        data = datagrams.pack(kind, generation, far.id, psn, ack, room, body)
        return Packet(self.client.address, self.server.address, data)

    def deliver(self, *packets):
        """Have packets arrive, and be read."""
        self.network.deliver(*packets)
        nodes = self.network.nodes.values()
        self.wait(lambda: not any(node.running and node.socket.batches for node in nodes))

    def _tap(self, packet):
        self.sent.append(packet)
        return not self.drop(packet)


def send(connection, *parts, tag=0, sync=False):
    now = connection._context.driver.network.now
    return command(connection.send, TAG_CHANNEL, tag, list(parts), sync, True, now)


def post(connection, tag=None, buffer=None):
    mask, limit = 0 if tag is None else ALL_BITS, ALL_BITS if buffer is None else len(buffer)
    return command(connection.recv, TAG_CHANNEL, tag or 0, mask, limit, buffer)


def command(method, *arguments):
    """Give a connection or an engine a command, through its node's guard."""
    return method.__self__._context.driver.run(method, *arguments)


def take(receive):
    """The bytes that a finished receive got, or its error, raised."""
    while receive.needs_copy:
        receive.collect()
    if receive.error is not None:
        raise receive.error
    return bytes(receive.data)
