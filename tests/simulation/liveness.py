"""One seed's history on a network that loses nothing by itself, so that every wait has a bound.

Paths may be long and loops slow. Spells of work follow each other at random, on top of what earlier
ones left: idleness, and messages that nobody reads. Each says how long its receives may wait.
"""

import math

from aioucx.config import Config
from aioucx.protocol.credit import IDLE_SWEEPS, SWEEP_INTERVAL
from aioucx.protocol.rma_initiator import Access
from aioucx.protocol.sender import MAX_QUEUED
from aioucx.testing.faults import Faults
from aioucx.units import KIB, MIB
from aioucx.wire.frames import ALL_BITS, AM_CHANNEL, STREAM_CHANNEL, TAG_CHANNEL
from tests.certificates import key_file
from tests.simulation import messaging, remote_memory, serving
from tests.simulation.model import Model
from tests.simulation.world import Process, World

RATE = 12.5e6  # bytes a second, of each link
ROUNDS = 4  # round trips that any message may take: for a lease, credit, the RTR and its bytes
FIRST_WINDOW = 16 * KIB  # from which the bytes in flight double at least every other round trip
REQUEST, REPLY, UNREAD, LOAD, WANTED = range(5)  # tags
SPELLS = {"idle": 2, "leave_unread": 2, "fill": 1, "crowd": 1, "puts": 1, "gather": 1, "replies": 1}


class LiveWorld(World):
    def __init__(self, seed, verbose=False):
        super().__init__(seed, verbose)
        self.model = Model(impatient=False)
        self.network.mtu = self.random.choice((1500, 9000, 9000, 9000))  # small beside the queue
        self._nodes.append(Process(self, self._pick_config()))
        self._turn = self.random.choice((10e-6, 10e-6, 10e-6, 2e-3, 0.12))
        self._filled = set()  # ends whose peer's share is full of their stream
        for node in self._nodes:
            node._reads = 1000

    def _disturb(self):
        server, *clients = self._nodes
        for node in clients * 2:
            self.spawn(node, serving.connect(self, node, server.address))
        self._finish()
        for node in clients:
            node._latency = self._turn
        end = clients[0].ends[0]
        for name in self.random.choices(list(SPELLS), list(SPELLS.values()), k=6):
            self.note(end, name)
            self.actions[name] += 1
            getattr(self, f"_do_{name}")(end)
            self._pass_small_message(end, f"after {name}")

    # Spells.

    def _do_idle(self, end):
        """For long enough that credit is recalled."""
        self.network.run((IDLE_SWEEPS + 4) * SWEEP_INTERVAL)

    def _do_leave_unread(self, end):
        """Announcements, which take the slots of a sender that has no credit."""
        for _ in range(self.random.choice((1, 4, 8, 9))):
            self._send(end, TAG_CHANNEL, UNREAD, 20, sync=True)

    def _do_fill(self, end):
        """Use up the endpoint's share on a channel that nobody reads."""
        budget = end.peer.node.config.recv_budget
        if budget <= MIB and not self._filled:
            self._filled.add(end)
            for _ in range(budget // 5000):
                self._send(end, STREAM_CHANNEL, UNREAD, 5000)
            self.network.run(self._bound(budget))

    def _do_crowd(self, end):
        """More large messages than the link takes in the time that a small one may wait."""
        if end in self._filled or end.peer.node.config.recv_budget <= MIB:
            return  # they would wait for credit, and so would what follows them on their channel
        size = self.random.choice((60_000, 200_000, 400_000))
        load = [self._send(end, TAG_CHANNEL, LOAD, size) for _ in range(4 * MIB // size)]
        reader = self.spawn(end.peer.node, self._read(end.peer, LOAD), endless=True)
        self.network.run(self.random.choice((0, 0.02)))
        self._pass(end, TAG_CHANNEL, 8, MAX_QUEUED, "a small message behind large ones")
        self._stop(load)
        self.network.run(self._bound(4 * MIB))
        self._stop([reader])

    def _do_puts(self, end):
        region = remote_memory.Region.map(self, end.peer.node, 64 * KIB, (True, True))
        load = [self.spawn(end.node, self._put(end, region.key)) for _ in range(8)]
        self.network.run(self._bound(0) / ROUNDS)
        self._pass(end, self._open_channel(end), 300_000, 600_000, "a transfer beside puts")
        self._stop(load)
        self.network.run(self._bound(8 * 64 * KIB))

    def _do_gather(self, end):
        """A worker's receives take a rendezvous from each peer, and each finishes one."""
        server, size = end.peer.node, self.random.choice((20, 100_000, 400_000))
        senders = [each.peer for each in server.ends if each.peer not in self._filled]
        for each in senders:
            self._send(each, TAG_CHANNEL, WANTED, size, sync=True)
        for _ in senders:
            program = messaging.recv(self, server, None, TAG_CHANNEL, WANTED, ALL_BITS)
            receive = self.spawn(server, program)
            self._expect([receive], 2 * self._bound(size), "a worker's receive")

    def _do_replies(self, end):
        """Each side answers a request from its handler, with more than may go eagerly."""
        size, sides = 150_000, (end, end.peer)
        handlers = [self.spawn(each.node, self._handle(each, size)) for each in sides]
        for each in sides:
            self._send(each, AM_CHANNEL, REQUEST, 20)
        self._expect(handlers, self._bound(0) + self._bound(size), "a handler that replies")

    # Bounds.

    def _pass_small_message(self, end, when):
        ahead = min(end.connection.session.outbox.backlog, MAX_QUEUED)
        self._pass(end, self._open_channel(end), 8, ahead, f"a small message {when}")

    def _pass(self, end, channel, size, beside, what):
        """A message must reach its posted receive, with at most `beside` bytes of others."""
        wanted = messaging.recv(self, end.peer.node, end.peer, channel, WANTED, ALL_BITS)
        receive = self.spawn(end.peer.node, wanted)
        self._send(end, channel, WANTED, size)
        self._expect([receive], self._bound(beside + size), what)

    def _open_channel(self, end):
        """With a full share, only a channel that has nothing unread is sure to move."""
        return AM_CHANNEL if end in self._filled else TAG_CHANNEL

    def _bound(self, size):
        """The seconds in which so many bytes get through, from a standing start."""
        faults = self.network.faults
        round_trip = 2 * (faults.delay + self._turn) + faults.queue / RATE
        return (ROUNDS + 2 * math.log2(1 + size / FIRST_WINDOW)) * round_trip + size / RATE

    def _expect(self, tasks, seconds, what):
        in_time = self.network.run(seconds, until=lambda: all(task.done for task in tasks))
        assert in_time, f"{what} waited for more than {seconds:.3f} s"

    # Programs.

    def _send(self, end, channel, tag, size, sync=False):
        letter = self._write(end, channel, tag, size)
        return self.spawn(end.node, messaging.send(self, letter, sync=sync), name=letter)

    def _write(self, end, channel, tag, size):
        while (letter := self.model.sent(end, channel, tag, self.noise(size))) is None:
            pass
        return letter

    def _stop(self, tasks):
        for task in tasks:
            task.cancel()
        self._expect(tasks, self._bound(0), "a cancellation")

    def _read(self, end, tag):
        while (yield from messaging.recv(self, end.node, end, TAG_CHANNEL, tag, ALL_BITS)):
            pass

    def _put(self, end, key):
        while True:
            access = Access("put", key, 0, 64 * KIB)
            access.source = bytes(64 * KIB)
            command = end.connection.access, access, *messaging.timing(self)
            assert (yield from messaging.finish(self, end, *command))

    def _handle(self, end, size):
        """Take the peer's request, answer it, and only then take the peer's answer."""
        node, connection = end.node, end.connection
        yield from messaging.recv(self, node, end, AM_CHANNEL, REQUEST, ALL_BITS)
        letter = self._write(end, AM_CHANNEL, REPLY, size)
        how = AM_CHANNEL, REPLY, [buffer := bytearray(letter.data)], False
        send = node.run(connection.send, *how, *messaging.timing(self))
        while not send.done:  # as the API's `ReplyWatch` does
            yield messaging.sleep(self, 0.002 + self.network.faults.delay / 4)
            if connection.has_active_messages:
                node.run(connection.detach, [send])
        assert send.error is None
        letter.state = "accepted"
        self.scribble(buffer)
        yield from messaging.recv(self, node, end, AM_CHANNEL, REPLY, ALL_BITS)

    # Choices.

    def pick_service(self):
        return "auto"

    def _pick_faults(self):
        delay = self.random.choice((200e-6, 200e-6, 5e-3, 0.075, 0.15))
        return Faults(delay=delay, bandwidth=RATE, queue=int(2 * delay * RATE) + 128 * KIB)

    def _pick_config(self):
        budget = self.random.choice((256 * KIB, MIB, 64 * MIB, 64 * MIB))
        return Config(recv_budget=budget, key_file=key_file() if self.tls else "")
