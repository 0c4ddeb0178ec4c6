"""One seed's history: random work under random faults, then healing, and a demand for progress."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count
from random import Random

import aioucx
from aioucx.config import Config
from aioucx.engine.state import State
from aioucx.protocol import credit
from aioucx.testing.faults import Faults
from aioucx.wire import datagrams
from aioucx.wire.frames import ALL_BITS, CHANNELS, TAG_CHANNEL
from tests.certificates import key_file
from tests.simulation import messaging, pools, remote_memory, serving
from tests.simulation.interrupts import Fuse, Interrupt
from tests.simulation.model import Model
from tests.simulation.simulator import Network, Node, Task

KIB = 1024
NOISE = Random(0).randbytes(2048 * KIB)
POISON = 0xDD
TAGS = (0, 1, 2, 3, 0x101, ALL_BITS)
MASKS = (0, 0, ALL_BITS, ALL_BITS, 1, 0xFF)
TIME_LIMIT = 120.0  # virtual seconds in which a healed network must finish all work
QUIET_TIME = 3.0  # virtual seconds without data that show all timers to have had their say
STRANGER = "stranger", 1  # where replays may come from, and nobody answers
MAX_TURNS = 200_000  # more is a livelock
TLS_EVERY = 8  # seeds

WORK = {
    "send": 6,
    "burst": 1,
    "recv": 4,
    "worker_recv": 2,
    "reader": 0.5,
    "claim": 2,
    "flush": 1,
    "access": 1.5,
    "unmap": 0.4,
    "cancel": 3,
    "time_outs": 1,
    "crowd": 0.04,
    "connect": 0.3,
}
TROUBLE = {
    "reset": 0.7,
    "close": 0.5,
    "abort": 0.15,
    "kill": 0.15,
    "freeze": 0.4,
    "partition": 0.4,
    "shrink": 0.2,
    "replay": 1,
    "stray_replay": 1,
    "move": 0.7,
    "stall": 1,
    "eof": 0.3,
    "shutdown": 0.3,
    "leave_listener": 0.2,
    "close_worker": 0.15,
    "interrupt": 0.5,
}

_config = lru_cache(4096)(Config)


class Process(Node):
    """A node whose pools are checked after every turn."""

    def __init__(self, world, config, address=None):
        random = world.random
        self.world = world
        self.services = {}  # by listener, the latest last
        super().__init__(
            world.network,
            config,
            address=address,
            first_psn=random.choice((1, 2**32 - random.randint(1, 20))),
            gro=random.random() < 0.6,
            latency=random.choice((10e-6, 10e-6, 300e-6)),
            reads=random.choice((1, 16, 16)),
        )
        self.ends = []
        self.claims = 0
        self.fuse = None
        self.run = self._run

    @property
    def service(self):
        return next(reversed(self.services.values()))

    def listen(self):
        service = serving.Service(self.world, self, self.world.pick_service())
        self.services[service.listener] = service
        service.start()

    def listen_again(self):
        lifecycle = self.engine.lifecycle
        if lifecycle.listener is None and not (lifecycle.closing or self.world.healed):
            self.listen()

    def start_handler(self, job):
        def start():
            job.runner = self.world.spawn(self, job.handler(job), endless=True)

        self.call_soon(start)

    def cancel_job(self, job):
        self.call_soon(lambda: job.runner.cancel())

    def stop(self):
        """Its socket is closed, but its program runs on."""
        if self.alive:
            del self.network.nodes[self.address]
            self.world.handle_stopped(self)

    def handle_opened(self, connection):
        accepted = connection.listener is not None
        self.ends.append(end := self.world.model.opened(self, connection, accepted))
        end.pair.events |= self.world.moves  # one may have come in mid-handshake
        if accepted:
            self.services[connection.listener].handle_opened(end)
        if self.world.model.draining:
            self.call_soon(partial(self.world.read_everything, end))

    def handle_closed(self, connection):
        end = self.world.model.ends[connection]
        self.world.note(end, "ended:", repr(connection.cause), "loss:", connection.loss)
        self.world.model.raised(end, connection.cause)

    def handle_failure(self, error):
        for end in self.ends:
            assert end.connection.cause is not None, f"{end} outlived its worker's failure"
        self.world.note(self.address[0], "failed")
        self.world.actions["failure"] += 1
        self.world.kill(self)

    def send_parts(self, parts, address, source):
        assert self.engine.guard.failure is None or parts[0][3] == datagrams.ABORT
        super().send_parts(parts, address, source)

    def _run(self, command, *arguments):
        if self.fuse is not None:
            return self.engine.guard.run(self.fuse.burn, command, *arguments)
        return self.engine.guard.run(command, *arguments)

    def iterate(self):
        try:
            super().iterate()
        except Interrupt:
            return
        pools.check_bounds(self)
        assert all(end.connection.address != STRANGER for end in self.ends), "a replay moved one"
        assert next(self.world.turns) < MAX_TURNS, "the engines spin"


@dataclass
class Job:
    task: Task
    node: Process
    name: object

    @property
    def is_pending(self):
        return not self.task.done and self.node.alive


class World:
    """Each seed leaves out some kinds of action, so that the others meet more often."""

    def __init__(self, seed, verbose=False, interrupts=not aioucx.COMPILED):
        self.interrupts = interrupts
        self.tls = seed % TLS_EVERY == TLS_EVERY - 1
        self.random = random = Random(seed)
        self.verbose = verbose
        self.network = Network(seed, self._pick_faults(), random.choice((1500, 1500, 9000, 65535)))
        self.network.icmp = random.random() < 0.5
        self.network.tap = self._record
        self.impatient = random.random() < 0.1
        self.model = Model(self.impatient)
        self.healed = False
        self.screens = random.random() < 0.2
        self.turns = count()
        self.actions = Counter()
        self._largest = random.choice((100, 3 * KIB, 3 * KIB, 20 * KIB, 20 * KIB, 150 * KIB))
        self._budgets = 64 * KIB, 64 * KIB, 256 * KIB, 4096 * KIB
        if random.random() < 0.06:  # with room for eager messages that are too large for a frame
            self._largest = 500 * KIB
            self._budgets = 256 * KIB, 512 * KIB * KIB, 512 * KIB * KIB
        self.moves = set()
        self._mover = None  # only one node moves, as two that move at once lose each other
        self._stranger_balance = Counter()  # by node: the bytes from there, less those sent there
        self._sizes = set()
        self._recorded = []
        self._jobs = []
        self._awaited = []  # those that must finish, which a receive need not
        self._regions = []
        self._watched = []
        self._nodes = [Process(self, self._pick_config()) for _ in range(random.choice((2, 2, 3)))]

    def run(self):
        self._disturb()
        self._heal()
        self._drain()
        self._close_all()
        for buffer in self._watched:
            assert buffer.count(POISON) == len(buffer), "a buffer was written after its release"

    def note(self, *words):
        if self.verbose:
            print(f"{self.network.now:.6f}", *words)

    def noise(self, size):
        start = self.random.randrange(len(NOISE) - size)
        return NOISE[start : start + size]

    def scribble(self, buffer):
        buffer[:] = bytes([POISON]) * len(buffer)

    def keep_watch(self, buffer):
        """Nothing may read this buffer any more, or write it."""
        self.scribble(buffer)
        self._watched.append(buffer)

    def kill(self, node):
        for end in node.ends:
            end.pair.events.add("kill")
        if node.alive:
            node.kill()
        node.running = False
        self.handle_stopped(node)

    def handle_stopped(self, node):
        if not self.healed:
            self._later(partial(self._revive, node))

    def answer(self, end):
        self._do_send(end, TAG_CHANNEL, 50)

    def read_everything(self, end):
        for channel in CHANNELS:
            self.spawn(end.node, self._read_for_ever(end, channel), endless=True)

    # The phases.

    def _disturb(self):
        random, network = self.random, self.network
        for node in self._nodes[1:] * random.choice((1, 1, 2)):
            self.spawn(node, serving.connect(self, node, self._nodes[0].address))
        network.run(1.0, until=self._is_done)
        trouble = random.choice((0, 0.3, 0.6, 0.6))
        weights = {name: WORK[name] for name in WORK if name == "send" or random.random() < 0.7}
        weights |= {name: TROUBLE[name] for name in TROUBLE if random.random() < trouble}
        length = 150 if random.random() < 0.02 else random.randint(5, 32)
        for name in random.choices(list(weights), list(weights.values()), k=length):
            ends = [end for end in self.model.ends.values() if end.node.running and end.node.alive]
            if ends := [end for end in ends if end.is_open or random.random() < 0.3]:
                end = random.choice(ends)
                self.note(end, name)
                self.actions[name] += 1
                with contextlib.suppress(Interrupt):
                    getattr(self, f"_do_{name}")(end)
                if end.node.alive:
                    pools.check_bounds(end.node)
            if random.random() < 0.6:
                network.run(self.pick_pause())

    def _heal(self):
        self.note("heal")
        network = self.network
        network.heal()
        network.set_faults(replace(network.faults, loss=0, duplicate=0, reorder=0))
        for node in list(self._nodes):
            node.fuse = None
            self._revive(node)
        if self.random.random() < 0.5:
            self._settle()
            self.model.check_nothing_is_held_up()

    def _drain(self):
        self.note("drain")
        self.model.draining = True
        for end in self.model.ends.values():
            if end.node.alive:
                self.read_everything(end)
        self._finish()
        for end in self.model.ends.values():
            if end.is_open:
                self.spawn(end.node, messaging.flush(self, end))
        self._finish()
        self._settle()
        if any(self.model.undelivered()):  # its receiver must then learn that the sender is gone
            self.network.run(self._time_limit, until=lambda: not self.model.unaware())
        assert not (missing := list(self.model.undelivered())), f"never arrived: {missing}"
        for region, end in self._regions:
            remote_memory.check_outcome(region, end)
        if self.random.random() < 0.1:
            self.network.run(2 * (credit.IDLE_SWEEPS + 2) * credit.SWEEP_INTERVAL)
            self._settle()  # a recall may be what finds a connection dead
            for node in self._nodes:
                pools.check_whole(node)

    def _close_all(self):
        self.note("close all")
        self.healed = True
        self._finish()  # a node that has just restarted may still dial
        by_worker = [node for node in self._nodes if node.alive and self.random.random() < 0.4]
        for node in by_worker:
            self.spawn(node, serving.close_worker(self, node))
        for end in self.model.ends.values():
            if end.node.alive and end.node not in by_worker:
                self.spawn(end.node, messaging.close(self, end))
                self.network.run(self.random.choice((0, 0, self.network.faults.delay, 0.01)))
        self._finish()
        assert not any(node.alive for node in by_worker), "a closed worker kept its port"
        self.network.run(self._time_limit, until=lambda: not self._has_half_open())
        for node in self._nodes:
            pools.check_whole(node)
            assert node.engine.is_idle
            assert not node.stats().malformed_drops, "an engine sent a malformed datagram"

    def _has_half_open(self):
        """A client that moves in mid-handshake leaves one behind, until that times out."""
        tables = [node.engine._context.connections for node in self._nodes if node.alive]
        return any(each.state is State.HANDSHAKE for table in tables for each in table.values())

    @property
    def _time_limit(self):
        """Only its silence tells of a peer that moved and then ended."""
        return TIME_LIMIT + (Config().peer_timeout if self.moves else 0)

    def _finish(self):
        if not self.network.run(self._time_limit, until=self._is_done):
            stuck = [job.name for job in self._awaited if job.is_pending]
            raise AssertionError(f"never finished: {stuck}")

    def _is_done(self):
        while self._awaited and not self._awaited[-1].is_pending:
            self._awaited.pop()
        return not self._awaited

    def _settle(self):
        """Run until no application has seen anything for a while."""
        seen = None
        while seen != (seen := self._observations()):
            self.network.run(QUIET_TIME)
            acked = self.network.run(self._time_limit, until=self._all_is_acked)
            assert acked, "a datagram never arrives"

    def _all_is_acked(self):
        for connection, end in self.model.ends.items():
            if (
                connection.epoch.send_stream.window.batches
                and end.node.alive
                and not connection.ended
            ):
                return False
        return True

    def _observations(self):
        return sum(job.task.done for job in self._jobs), len(self.model.wishes)

    def _read_for_ever(self, end, channel):
        state = None
        while state != (state := (end.connection.generation, end.connection.unreported_reset)):
            yield from messaging.read_all(self, end, channel)

    # Work.

    def _do_send(self, end, channel=None, largest=None, sync=False):
        random = self.random
        channel = self._pick_channel() if channel is None else channel
        size = self._pick_size(largest or self._largest)
        tag = random.choice(TAGS)
        # A truncated or claimed message is known only by its size.
        while (end, channel, tag, size) in self._sizes:
            size += 1
        self._sizes.add((end, channel, tag, size))
        letter = self.model.sent(end, channel, tag, self.noise(size))
        cuts = sorted(random.randint(0, size) for _ in range(random.choice((0, 0, 0, 1, 4))))
        sync = sync or (not largest and random.random() < 0.15)
        self.note("   ", letter, "sync" * sync)
        self.spawn(end.node, messaging.send(self, letter, cuts, sync), name=letter)

    def _do_burst(self, end):
        largest = self.random.choice((50, 50, min(self._largest, 8 * KIB)))
        for _ in range(self.random.randint(3, 24)):
            self._do_send(end, TAG_CHANNEL, largest)

    def _do_recv(self, end, worker=False):
        random = self.random
        channel = TAG_CHANNEL if worker else self._pick_channel()
        limit = self._pick_size(self._largest) if random.random() < 0.15 else self._largest + 100
        how = channel, random.choice(TAGS), random.choice(MASKS), limit, random.random() < 0.5
        self.note("   ", how)
        program = messaging.recv(self, end.node, None if worker else end, *how)
        self.spawn(end.node, program, endless=True)

    def _do_worker_recv(self, end):
        self._do_recv(end, worker=True)

    def _do_time_outs(self, end):
        """A loop of short time-outs around a receive."""
        where = end.node, self.random.choice((end, None)), TAG_CHANNEL
        for _ in range(self.random.randint(1, 4)):
            if end.node.running:
                program = messaging.recv(self, *where, 0, 0, self._largest + 100, into=True)
                task = self.spawn(end.node, program, endless=True)
                self.network.run(self.network.faults.delay * self.random.choice((1, 2.5, 5)))
                task.cancel()

    def _do_reader(self, end):
        program = messaging.read_all(self, end, self._pick_channel(), self.pick_pause() / 10)
        self.spawn(end.node, program, endless=True)

    def _do_claim(self, end):
        random = self.random
        where = end.node, random.choice((end, end, None)), self._pick_channel()
        how = random.choice(TAGS), random.choice(MASKS), self.pick_pause()
        fetch = random.choice((None, "new", "into"))
        self.spawn(end.node, messaging.claim(self, *where, *how, fetch))

    def _do_flush(self, end):
        self.spawn(end.node, messaging.flush(self, end))

    def _do_access(self, end):
        if end.peer and end.peer.node.alive:
            rights = self.random.random() < 0.9, self.random.random() < 0.9
            size = self._pick_size(self._largest) + 8
            region = remote_memory.Region.map(self, end.peer.node, size, rights)
            self._regions.append((region, end))
            self.spawn(end.node, remote_memory.access(self, end, region, self.random.randint(1, 4)))

    def _do_unmap(self, end):
        for region, _ in self._regions[-2:]:
            if region.node is end.node:
                region.unmap(self)

    def _do_cancel(self, end):
        if jobs := [job for job in self._jobs if job.node is end.node and job.is_pending]:
            job = self.random.choice(jobs[-self.random.choice((1, 3, 100)) :])
            self.note("   ", job.name)
            job.task.cancel()

    def _do_connect(self, end):
        self.spawn(end.node, serving.connect(self, end.node, self._pick_address(), True))

    def _do_crowd(self, end):
        """Enough connections for their floors to press on a small budget."""
        for _ in range(self.random.randint(4, 20)):
            self.spawn(end.node, serving.connect(self, end.node, end.connection.address))

    # Trouble.

    def _do_reset(self, end):
        for each in (end, end.peer) if self.random.random() < 0.3 else (end,):
            if each and each.node.running:
                self.spawn(each.node, messaging.reset(self, each))

    def _do_close(self, end):
        grace = self.random.choice((math.inf, math.inf, math.inf, 3.0))
        self.spawn(end.node, messaging.close(self, end, grace))

    def _do_abort(self, end):
        messaging.abort(self, end)

    def _do_eof(self, end):
        if self.random.random() < 0.5:  # so that it may have to wait behind others
            for _ in range(self.random.randint(10, 40)):
                self._do_send(end, TAG_CHANNEL, min(self._largest, 20 * KIB))
        self.spawn(end.node, messaging.send_eof(self, end))

    def _do_shutdown(self, end):
        self.spawn(end.node, end.node.service.shut_down(self.random.choice((0.05, 2.0, 2.0))))

    def _do_leave_listener(self, end):
        self.spawn(end.node, end.node.service.leave(self._pick_fault()))

    def _do_close_worker(self, end):
        how = self._pick_fault(), self.random.random() < 0.5
        self.spawn(end.node, serving.close_worker(self, end.node, *how))

    def _do_kill(self, end):
        self.kill(end.node)

    def _do_interrupt(self, end):
        """Throw from some line of the node's coming commands. Compiled code has no lines."""
        lines = self.random.randint(1, self.random.choice((30, 300, 3000)))
        if self.interrupts:
            end.node.fuse = Fuse(lines)

    def _do_freeze(self, end):
        end.node.freeze()
        self._later(end.node.thaw)

    def _do_stall(self, end):
        """Freeze a sender that a worker's receive waits for, while another has a message."""
        if not end.peer or not end.peer.node.running:
            return
        server = end.peer.node
        self._do_send(end, TAG_CHANNEL, 4 * self._largest, self.random.random() < 0.7)
        program = messaging.recv(
            self, server, None, TAG_CHANNEL, 0, 0, 4 * self._largest + 100, True
        )
        self.spawn(server, program, endless=True)
        self.network.run(self.network.faults.delay * self.random.choice((1.5, 3.5, 6)))
        for other in server.ends:
            if other.peer and other.peer is not end and other.peer.node.running:
                self._do_send(other.peer, TAG_CHANNEL, 50)
        end.node.freeze()
        self.network.call_at(self.network.now + 0.2, end.node.thaw)
        self.network.run(self.random.choice((0.12, 0.2)))

    def _do_partition(self, end):
        here, there = end.node.address, end.connection.address
        if self.random.random() < 0.5:
            self.network.partition(here, there)
        else:
            self.network.link(here, there).partitioned = True
        self._later(self.network.heal)

    def _do_shrink(self, end):
        size = self.random.choice((1200, 1372, 1472, 4000))
        self.network.set_faults(replace(self.network.faults, max_size=size))

    def _do_replay(self, end):
        """From where each came, which may be an old address by now."""
        self.network.deliver(*self._pick_recorded())

    def _do_stray_replay(self, end):
        for packet in self._pick_recorded():
            if node := self.network.node_at(packet.destination):
                self._stranger_balance[node.address] += len(packet.data)
                self.network.deliver(packet._replace(source=STRANGER))

    def _do_move(self, end):
        """A NAT maps a node anew, to another port or another host."""
        network = self.network
        self._mover = self._mover or end.node.address
        pairs = [each for each in self.model.ends.values() if each.peer and each.is_open]
        if any(each.node.address == each.peer.node.address == self._mover for each in pairs):
            return  # both ends of its connection to itself would move at once
        host, port = network.address_of(self._mover)
        keeps_host = self.screens or self.random.random() < 0.5  # as a screened client must
        network.remap(self._mover, (host, port + 1) if keeps_host else network.new_address())
        self.moves = {"move", "refusing move"} if network.icmp else {"move"}
        for each in self.model.ends.values():
            if not each.peer or self._mover in (each.node.address, each.peer.node.address):
                each.pair.events |= self.moves

    def _revive(self, node):
        if node.alive:
            node.thaw()
        elif node in self._nodes:
            self._nodes[self._nodes.index(node)] = new = Process(self, node.config, node.address)
            self.spawn(new, serving.connect(self, new, self._pick_address()))

    # Choices.

    def pick_service(self):
        return self.random.choice(("auto", "accept", "handler"))

    def _pick_fault(self):
        return self.random.choice(("", "", "raised ValueError"))

    def _pick_recorded(self):
        start = self.random.randrange(len(self._recorded))
        return self._recorded[start : start + self.random.choice((1, 5, 40))]

    def _pick_faults(self):
        random = self.random
        delay = random.choice((20e-6, 200e-6, 200e-6, 5e-3))
        return Faults(
            loss=random.choice((0, 0.02, 0.05, 0.25)),
            duplicate=random.choice((0, 0.05, 0.2)),
            reorder=random.choice((0, 0.05, 0.3)),
            reorder_delay=delay * random.choice((1, 10, 100)),
            delay=delay,
            max_size=random.choice((None,) * 6 + (1200, 1372)),
            bandwidth=random.choice((None, None, None, 12.5e6)),
            queue=16 * KIB,
        )

    def _pick_config(self):
        choice = self.random.choice
        timeouts = {"peer_timeout": 1.0, "connect_timeout": 1.0} if self.impatient else {}
        flow_control = choice(("credit", "credit", "credit", "window", "none"))
        if flow_control != "credit":
            timeouts |= {"fc_wnd_size": choice((1, 4, 512)), "rx_queue_len": choice((2, 8, 4095))}
        return _config(
            flow_control=flow_control,
            recv_budget=choice(self._budgets),
            socket_buffer=choice((32 * KIB, 212_992, 4096 * KIB)),
            rndv_thresh=choice(("auto", "auto", "inf", 0, 1000)),
            rnr_timeout=0.5,
            accept_backlog=choice((2, 128)),
            key_file=key_file() if self.tls else "",
            **timeouts,
        )

    def _pick_address(self):
        return self.network.address_of(self.random.choice(self._nodes).address)

    def _pick_channel(self):
        return TAG_CHANNEL if self.random.random() < 0.75 else self.random.choice(CHANNELS)

    def _pick_size(self, largest):
        return self.random.randint(0, min(self.random.choice((0, 60, 2000, 2**40, 2**40)), largest))

    def pick_pause(self):
        if self.random.random() < 0.04:
            return self.random.choice((0.06, 0.3, 0.7, 3.0))
        return self.network.faults.delay * self.random.choice((0.5, 1, 1, 2, 4, 20))

    def _later(self, callback):
        seconds = self.random.choice((self.pick_pause(), 10 * self.pick_pause(), 1.5))
        self.network.call_at(self.network.now + min(seconds, 5.0), callback)

    def spawn(self, node, program, endless=False, name=None):
        job = Job(Task(node, program), node, name or program.__name__)
        if not job.task.done:
            self._jobs.append(job)
            if not endless:
                self._awaited.append(job)
        return job.task

    def _record(self, packet):
        if self.verbose:
            self.note("       ", packet.source[0], ">", packet.destination[0], *packet.header)
        if packet.destination == STRANGER:
            sender = self.network.node_at(packet.source).address
            self._stranger_balance[sender] -= len(packet.data)
            assert self._stranger_balance[sender] >= 0, "a replay drew more bytes than it had"
        self._recorded.append(packet)
        return True
