"""Programs for a worker's lifecycle: dialing, accepting, handling, shutting down and closing."""

import math

from aioucx.engine import TAG_CHANNEL, Dial, Listener, Operation
from aioucx.errors import ConnectError
from tests.simulation import messaging
from tests.simulation.simulator import Cancelled

NOWHERE = "nowhere", 1
CLIENTS_FAULT = "the screen did not like it"


class Wakeup(Operation):
    """Done when any of some attempts is, or at a deadline."""

    def __init__(self, network, attempts, deadline):
        super().__init__()
        for attempt in attempts:
            attempt.waiter = self
        if deadline < math.inf:
            network.call_at(deadline, self.wake)

    def wake(self, operation=None):
        if not self.done:
            self.finish()

    def has_left(self, operation):
        return False


def connect(world, node, address, may_stray=False):
    """As the API dials. If it `may_stray`, the name can be unknown, or list a dead address."""
    network, random = world.network, world.random

    def start(target, since):
        if node.engine.lifecycle.closing:
            raise ConnectError("the worker was closed")
        return node.run(node.engine.connect, node.route(target, None), since, network.now, b"")

    def look_up():
        if not may_stray or random.random() < 0.6:
            return [address]
        return random.choice(([NOWHERE, address], [address, NOWHERE], ConnectError("no name")))

    dial = Dial(start, node.config.connect_timeout, wait=may_stray and random.random() < 0.3)
    try:
        while True:
            if network.now >= dial.lookup_at:
                dial.handle_lookup(look_up(), network.now)
            if won := dial.poll(network.now):
                assert won[0].connection in world.model.ends and won[1] == address
                world.actions["dialled"] += 1
                break
            yield Wakeup(network, dial.running, dial.deadline)
    except ConnectError as error:
        world.actions["backlog full"] += "backlog is full" in str(error)
        world.actions["screened out"] += CLIENTS_FAULT in str(error)
    except Cancelled:
        pass
    for attempt in list(dial.running):
        if end := world.model.ends.get(attempt.connection):
            end.pair.events.add("abort")
        node.run(attempt.cancel)


class Service:
    """A node's listener, of one of the three kinds, and the program behind it."""

    def __init__(self, world, node, kind):
        self.kind = kind
        self.unaccepted = []
        self._world, self._node = world, node
        self._passes = 0  # clients that the screen has let through, and that have not opened
        screen = self._screen if world.screens and kind != "auto" else None
        handler = self._handle if kind == "handler" else None
        self.listener = Listener(handler, screen, auto_accept=kind == "auto")

    def start(self):
        node = self._node
        node.run(node.engine.lifecycle.listen, self.listener, None)
        if self.kind == "accept":
            self._world.spawn(node, self._accept_all(), endless=True)

    def handle_opened(self, end):
        if self.listener.screen is not None:
            assert self._passes, f"{end} passed no screen"
            self._passes -= 1
        if self.kind == "accept":
            self.unaccepted.append(end)
            assert len(self.listener._backlog) <= self._node.config.accept_backlog

    def shut_down(self, grace):
        world, node = self._world, self._node
        self._expect_end("eof", "forced close")
        began = world.network.now
        for end in self._members():
            if self.kind != "handler" and world.random.random() < 0.7:
                world.spawn(node, _answer_and_close(world, end))
        command = node.engine.lifecycle.shut_down, self.listener, None, grace, began
        yield from self._end(command)
        assert not self._members(), "an endpoint outlived its listener's shutdown"
        world.actions["shut down in time"] += world.network.now < began + grace

    def leave(self, fault):
        """The end of the listener's `with` block."""
        self._expect_end("eof", "forced close")
        lifecycle, now = self._node.engine.lifecycle, self._world.network.now
        yield from self._end((lifecycle.leave_listener, self.listener, None, fault, now))
        assert not self._members(), "an endpoint outlived its listener's block"

    def _end(self, command):
        node, lifecycle = self._node, self._node.engine.lifecycle
        try:
            yield from messaging.wait(node, node.engine, node.run(*command))
        except Cancelled:
            node.listen_again()
            raise
        node.listen_again()
        jobs = [job for job in lifecycle.jobs.running if job.connection.listener is self.listener]
        assert not jobs, "a handler outlived its listener"

    def _members(self):
        return [self._world.model.ends[each] for each in self.listener.members]

    def _expect_end(self, *events):
        """A shutdown that runs out of time also aborts those that left unread messages."""
        departed = [self._world.model.ends[each] for each in self.listener.departed]
        for end in *self._members(), *departed:
            messaging.note_close(self._world, end, *events)

    def _screen(self, address):
        if self._world.random.random() < 0.2:
            return CLIENTS_FAULT
        self._passes += 1

    def _accept_all(self):
        """Slowly at times, and on after a cancellation, which must lose no connection."""
        world, node = self._world, self._node
        while True:
            try:
                if world.random.random() < 0.5:
                    yield messaging.sleep(world, world.pick_pause())
                yield from messaging.wait(node, node.engine, call := node.run(self.listener.accept))
            except Cancelled:
                continue
            end = world.model.ends.get(call.connection)
            place = self.unaccepted.index(end) if end else len(self.unaccepted)
            lost = [each for each in self.unaccepted[:place] if not each.connection.ended]
            assert not lost, f"accept passed over {lost}"
            del self.unaccepted[: place + 1]
            if end is None:
                return
            world.actions["accepted"] += 1

    def _handle(self, job):
        """Most handlers only wait, and leave the endpoint to the world's other programs."""
        world, node, end = self._world, self._node, self._world.model.ends[job.connection]
        kind, fault = world.random.choice(("wait", "wait", "answer", "answer", "quit")), ""
        try:
            if kind == "wait":
                yield from messaging.wait(node, end.connection, node.run(end.connection.watch_end))
            elif kind == "answer":
                yield from _answer_all(world, end)
            else:
                yield messaging.sleep(world, 10 * world.pick_pause())
                fault = world.random.choice(("", "raised ValueError"))
        except Cancelled:
            fault = "was cancelled"
        end.has_failed = bool(fault) and end.connection.cause is None
        world.actions["handler failed" if fault else "handler returned"] += 1
        messaging.note_close(world, end, *["forced close"] * bool(fault or end.connection.cause))
        node.run(node.engine.lifecycle.end_job, job, fault)


def close_worker(world, node, fault="", outlives_caller=False):
    for end in node.ends:
        rough = ["forced close", "abort"] if fault or not world.healed else []
        messaging.note_close(world, end, *rough)
    began = world.network.now
    closing = node.run(node.engine.lifecycle.close, None, fault, outlives_caller, began)
    yield from messaging.wait(node, node.engine, closing)
    assert node.engine.is_idle and not node.engine.lifecycle.jobs.running


def _answer_all(world, end):
    """Answer each request until the EOF or the end."""
    connection, state = end.connection, None
    while state != (state := (connection.generation, connection.unreported_reset)):
        while (yield from messaging.recv(world, end.node, end, TAG_CHANNEL, 0, 0)):
            world.answer(end)


def _answer_and_close(world, end):
    yield from _answer_all(world, end)
    yield from messaging.close(world, end)
