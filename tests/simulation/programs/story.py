"""One seed's whole program: some parts do random work under faults, and then all must finish."""

import asyncio
import contextlib
import logging
from collections import Counter
from functools import lru_cache
from random import Random

import aioucx
from aioucx.testing import simulate
from tests.certificates import key_file
from tests.simulation.programs.calls import Calls
from tests.simulation.programs.events import Events
from tests.simulation.programs.messages import Messages
from tests.simulation.programs.ranks import Ranks

KIB = 1024
NOISE = Random(0).randbytes(512 * KIB)
PARTS = {Calls: 4, Events: 3, Messages: 3, Ranks: 0.7}
PEER_TIMEOUT = 20.0  # seconds
HARMLESS_OUTAGE = 2.5  # seconds of partitions in all, which no connection or grace may mind
TIME_LIMIT = 120.0  # virtual seconds in which a healed network must finish all work
TLS_EVERY = 32  # seeds

_config = lru_cache(256)(aioucx.Config)


class Story:
    """A part has `start`, `finish`, and `ACTIONS`, each of which is a method `do_<name>`.

    Attributes:
        history: What the program saw, and when.
        seen: Counts the actions and outcomes, to show that the seeds reach them.
        is_rough: Something has happened that may lose a connection.
    """

    def __init__(self, seed, verbose=False):
        self.seed = seed
        self.random = Random(seed)
        self.history = []
        self.seen = Counter()
        self.is_rough = self.is_healed = False
        self._verbose = verbose
        self._failures = []
        self._hosts = []
        self._cancellable = []
        self._outage = 0.0

    def run(self):
        choice = self.random.choice
        self.delay = choice((50e-6, 1e-3, 1e-3, 20e-3))
        self.largest = choice((100, 100, 3 * KIB, 20 * KIB, 20 * KIB, 100 * KIB))
        faults = {
            "loss": choice((0, 0, 0.02, 0.1)),
            "duplicate": choice((0, 0.05)),
            "reorder": choice((0, 0.1)),
            "reorder_delay": 5 * self.delay,
        }
        with self._watching_logs():
            try:
                simulate(self._tell, seed=self.seed, max_time=1000, delay=self.delay, **faults)
            finally:
                if self._failures:  # which would be the cause of any other error
                    raise self._failures[0]

    # For the parts.

    @property
    def now(self):
        return self.loop.time()

    @property
    def is_cut_for_long(self):
        return self._outage > HARMLESS_OUTAGE

    def note(self, event, *details):
        self.seen[event] += 1
        self.history.append(line := (round(self.now, 9), event, *details))
        if self._verbose:
            print(*line)

    def check(self, condition, problem):
        """An `assert` for handlers and methods, whose exceptions aioucx would catch."""
        if not condition:
            self.note("FAILED", problem)
            self._failures.append(AssertionError(problem))

    def new_host(self):
        self._hosts.append(f"10.0.0.{len(self._hosts) + 1}")
        with self.net.host(self._hosts[-1]):  # so that it can be partitioned before it has a task
            return self._hosts[-1]

    def config(self):
        return _config(
            recv_budget=self.random.choice((256 * KIB, 256 * KIB, 4096 * KIB)),
            rndv_thresh=self.random.choice(("auto", "auto", 1000)),
            plain_socket=self.random.random() < 0.2,
            peer_timeout=PEER_TIMEOUT,
            connect_timeout=5,
            key_file="" if self.seed % TLS_EVERY else key_file(),
        )

    def spawn(self, host, work, cancellable=False):
        with self.net.host(host):
            task = asyncio.create_task(work)
        task.add_done_callback(self._check_outcome)
        if cancellable:
            self._cancellable.append(task)
            if self.random.random() < 0.15:
                self._cancel_soon(task, self.random.randint(0, 12))
        return task

    def crash(self, host):
        self.is_rough = True
        self.net.crash(host)

    def noise(self):
        size = self.random.randint(0, self.random.choice((50, self.largest)))
        start = self.random.randrange(len(NOISE) - size)
        return NOISE[start : start + size]

    def pause(self):
        if self.random.random() < 0.04:
            return self.random.choice((0.15, 0.5, 2.5))
        return self.delay * self.random.choice((0, 0.5, 1, 2, 4, 10))

    async def join(self, tasks):
        if tasks := [task for task in tasks if not task.done()]:
            _, stuck = await asyncio.wait(tasks, timeout=TIME_LIMIT)
            assert not stuck, f"never finished: {stuck}\n{self._describe_workers()}"

    async def read_patiently(self, iterator):
        """The next item, perhaps after reads that time out. It is `None` at the end."""
        for _ in range(self.random.choice((0, 0, 0, 3))):
            try:
                async with asyncio.timeout(self.pause()) as limit:
                    return await anext(iterator, None)
            except TimeoutError as error:
                if not (limit.expired() and isinstance(error.__cause__, asyncio.CancelledError)):
                    raise
                self.seen["read timed out"] += 1
        return await anext(iterator, None)

    # The phases.

    async def _tell(self, net):
        self.net, self.loop, random = net, asyncio.get_running_loop(), self.random
        self.loop.set_exception_handler(self._handle_loop_error)
        if random.random() < 0.3 and hasattr(asyncio, "eager_task_factory"):
            self.loop.set_task_factory(asyncio.eager_task_factory)
        kinds = random.choices(list(PARTS), PARTS.values(), k=random.choice((1, 1, 1, 1, 2)))
        parts = [kind(self) for kind in dict.fromkeys(kinds)]
        for part in parts:
            part.start()
        await self._disturb(parts)
        self.note("heal")
        self.is_healed = True
        net.heal()
        net.configure(loss=0)
        for part in parts:
            await self.join([finishing := asyncio.create_task(part.finish())])
            finishing.result()
        await self._check_nothing_is_open()

    async def _disturb(self, parts):
        """Each seed leaves out some kinds of action, so that the others meet more often."""
        random = self.random
        weights = {
            (owner, name): weight
            for owner in (self, *parts)
            for place, (name, weight) in enumerate(owner.ACTIONS.items())
            if random.random() < 0.6 or (not place and owner is not self)
        }
        for owner, name in random.choices(list(weights), weights.values(), k=random.randint(4, 16)):
            self.note(name)
            getattr(owner, f"do_{name}")()
            if random.random() < 0.7:
                await asyncio.sleep(self.pause())
            for driver in self._drivers():
                pool = driver.engine._context.pool
                assert pool.queued <= pool.size, "unread messages exceed the budget"

    async def _check_nothing_is_open(self):
        """A crashed host's tasks, and a close that was cancelled, may take a while."""
        for pause in (0, 0.1, 1, 4, PEER_TIMEOUT, 0):
            if not (self._drivers() or len(asyncio.all_tasks()) > 1):
                return
            await asyncio.sleep(pause)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        raise AssertionError(f"left open: {others}\n{self._describe_workers()}")

    # Actions.

    ACTIONS = {"cancel": 1.5, "partition": 1}  # noqa: RUF012

    def do_cancel(self):
        if tasks := [task for task in self._cancellable if not task.done()]:
            self.random.choice(tasks).cancel()

    def do_partition(self):
        seconds = 2 * PEER_TIMEOUT if self.random.random() < 0.03 else 3 * self.pause()
        self._outage += seconds
        self.is_rough |= self.is_cut_for_long
        self.net.partition(*self.random.sample(self._hosts, self.random.choice((1, 2))))
        self.loop.call_later(seconds, self.net.heal)

    def _cancel_soon(self, task, steps):
        """In some iteration of the loop around the arrival of a datagram."""
        if not steps:
            task.cancel()
        elif self.random.random() < 0.3:
            self.loop.call_later(self.delay, self._cancel_soon, task, steps - 1)
        else:
            self.loop.call_soon(self._cancel_soon, task, steps - 1)

    # Failures that no call raises.

    def _check_outcome(self, task):
        if not task.cancelled() and (error := task.exception()):
            self._failures.append(error)

    def _handle_loop_error(self, loop, context):
        self._failures.append(error := AssertionError(context["message"]))
        error.__cause__ = context.get("exception")

    @contextlib.contextmanager
    def _watching_logs(self):
        def emit(record):
            if self._verbose:
                print("   ", record.getMessage())
            if record.levelno >= logging.ERROR and "on purpose" not in handler.format(record):
                self._failures.append(AssertionError(f"logged: {handler.format(record)}"))

        logger, handler = logging.getLogger("aioucx"), logging.Handler()
        handler.emit, propagates, logger.propagate = emit, logger.propagate, False
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.propagate = propagates

    def _drivers(self):
        return list(self.net._internet.drivers.values())

    def _describe_workers(self):
        return "\n".join(str(each.engine.inspect(0, self.now)) for each in self._drivers())
