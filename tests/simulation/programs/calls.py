"""RPC: calls, streams and uploads with deadlines, to replicas that come and go."""

import asyncio
import contextlib
import math
from dataclasses import dataclass, field

import numpy as np

import aioucx
from aioucx import rpc
from tests.simulation.programs.servers import PORT, Servers

SLACK = 0.002  # seconds by which a time-out may be late
ARRAY_SIZE = 5000  # items, which are too many for the encoder to copy


class SoldOutError(Exception):
    pass


@dataclass
class Order:
    """One call, as both sides see it."""

    number: int
    timeout: float
    items: list = field(default_factory=list)
    runs: int = 0
    made: int = 0  # items that its generator has yielded
    asked: int = 0  # and that its caller has asked for
    read_ahead: float = math.inf
    may_run: bool = True


class Shop:
    def __init__(self, calls):
        self._calls, self._story = calls, calls.story
        self._counts = np.zeros(ARRAY_SIZE, np.int32)

    async def echo(self, number, data, fails):
        with self._running(number):
            await asyncio.sleep(self._story.pause())
            if fails:
                raise SoldOutError(number)
            return [number, data]

    async def count(self, number):
        """It returns an array that later calls change."""
        with self._running(number):
            self._counts += 1
            return [int(self._counts[0]), self._counts]

    async def rows(self, number):
        with self._running(number) as order:
            for item in order.items:
                order.made += 1
                is_ahead = order.made > order.asked - 1 + order.read_ahead
                self._story.check(not is_ahead, f"stream {number} ran past its read_ahead")
                yield item
                if self._story.random.random() < 0.3:
                    await asyncio.sleep(self._story.pause())

    async def store(self, number, items):
        with self._running(number) as order:
            got = [item async for item in items]
            self._story.check(got == order.items, f"upload {number} looked whole, and was not")
            return len(got)

    async def mirror(self, number, items):
        with self._running(number):
            async for item in items:
                yield item

    @contextlib.contextmanager
    def _running(self, number):
        order, call, check = self._calls.orders[number], rpc.context(), self._story.check
        order.runs += 1
        check(order.runs == 1, f"call {number} ran twice")
        check(order.may_run, f"call {number} ran after its ConnectError")
        check(call.metadata == {"number": number}, f"call {number} has another's metadata")
        time_left = math.inf if call.time_left is None else call.time_left
        check(0 < time_left <= order.timeout, f"call {number} began with {time_left} s left")
        self._calls.running += 1
        try:
            yield order
        finally:
            self._calls.running -= 1


class Calls:
    ACTIONS = {  # noqa: RUF012
        "call": 4,
        "counts": 0.7,
        "stream": 2,
        "upload": 1.5,
        "two_way": 1,
        "crash_server": 0.5,
        "restart_server": 1,
        "move_server": 0.4,
        "crash_client": 0.2,
    }

    def __init__(self, story):
        self.story, self.random = story, story.random
        self.orders = []
        self.running = 0
        self._servers = Servers(story, "shop", self._serve, self.random.choice((1, 1, 2, 3)))
        self._clients = {story.new_host(): None for _ in range(self.random.choice((1, 1, 2)))}
        self._tasks = []

    def start(self):
        self._servers.start()

    async def finish(self):
        story = self.story
        await story.join(self._tasks)
        for host, client in self._clients.items():
            if client is not None:
                await story.spawn(host, self._call_and_close(client))
        await self._servers.stop()
        assert not self.running, "a method outlived its server"

    def do_call(self):
        for _ in range(self.random.choice((1, 1, 5))):
            self._begin(self._call)

    def do_counts(self):
        for _ in range(3):
            self._begin(self._count)

    def do_stream(self):
        self._begin(self._stream)

    def do_upload(self):
        self._begin(self._upload)

    def do_two_way(self):
        self._begin(self._two_way)

    def do_crash_server(self):
        self._servers.crash()

    def do_restart_server(self):
        self._servers.restart()

    def do_move_server(self):
        self._servers.move()

    def do_crash_client(self):
        host = self.random.choice(list(self._clients))
        if client := self._clients[host]:
            self.story.crash(host)
            self._clients[host] = None
            self._tasks.append(asyncio.create_task(client.close()))

    async def _serve(self, host, stop):
        options = {"config": self.story.config(), "max_calls": self.random.choice((2, 128))}
        server = await rpc.serve(Shop(self), host, PORT, errors=[SoldOutError], **options)
        async with server:
            await server.shutdown(await stop)
        assert server.stats().held_bytes == 0 or self.story.is_rough, server.stats()

    def _begin(self, kind):
        story, host = self.story, self.random.choice(list(self._clients))
        if self._clients[host] is None:
            address = self.random.choice((["shop", PORT], [[("shop", PORT)]]))
            self._clients[host] = rpc.Client(*address, errors=[SoldOutError], config=story.config())
        timeout = story.delay + 3 * story.pause() if self.random.random() < 0.25 else math.inf
        work = self._attempt(kind, self._clients[host], timeout)
        self._tasks.append(story.spawn(host, work, cancellable=True))

    async def _call_and_close(self, client):
        """A dead server may take a call with it. Then the healed network must carry one."""
        async with client:
            for _ in range(4):
                if await self._attempt(self._call, client, math.inf):
                    return
            raise AssertionError(f"no call succeeds after healing\n{client.inspect()}")

    async def _attempt(self, kind, client, timeout):
        story, began = self.story, self.story.now
        self.orders.append(order := Order(len(self.orders), timeout))
        limit = {"timeout": timeout} if timeout < math.inf else {}
        view = client.options(metadata={"number": order.number}, **limit)
        try:
            await kind(view, order)
        except aioucx.ConnectError as error:
            assert not order.runs, f"call {order.number} ran, and raised {error!r}"
            assert story.is_rough or story.now - began >= 5, f"{error!r} came early"
            order.may_run = False
            story.note("call was not connected", order.number)
        except aioucx.PeerLostError as error:
            assert story.is_rough, f"call {order.number} raised {error!r} for no reason"
            story.note("call was lost", order.number)
        except aioucx.EndpointClosedError:
            assert client not in self._clients.values(), "an open client said that it is closed"
        except TimeoutError:
            taken = story.now - began
            assert taken >= timeout - SLACK, f"call {order.number} timed out early, at {taken}"
            assert order.items or taken <= timeout + SLACK, f"call {order.number} timed out late"
            story.note("call timed out", order.number)
        else:
            story.note(f"finished{kind.__name__}", order.number)
            return True
        return False

    async def _call(self, view, order):
        data, fails = self.story.noise(), self.random.random() < 0.1
        try:
            assert await view.call("echo", order.number, data, fails) == [order.number, data]
            assert not fails
        except SoldOutError as error:
            assert fails and error.args == (order.number,)

    async def _count(self, view, order):
        count, array = await view.call("count", order.number)
        assert (array == count).all(), "a result has changes from after its return"

    async def _stream(self, view, order):
        self._fill(order)
        if self.random.random() < 0.3:
            order.read_ahead = self.random.choice((1, 3))
            view = view.options(read_ahead=order.read_ahead)
        await self._read(view.stream("rows", order.number), order)

    async def _upload(self, view, order):
        self._fill(order)
        fails = self.random.random() < 0.15
        try:
            count = await view.call("store", order.number, self._items(order, fails))
            assert count == len(order.items) and not fails
        except SoldOutError:
            assert fails

    async def _two_way(self, view, order):
        self._fill(order)
        await self._read(view.stream("mirror", order.number, self._items(order)), order)

    def _fill(self, order):
        order.items = [self.story.noise() for _ in range(self.random.randint(1, 6))]

    async def _items(self, order, fails=False):
        for item in order.items[: len(order.items) - fails]:
            yield item
            if self.random.random() < 0.3:
                await asyncio.sleep(self.story.pause())
        if fails:
            raise SoldOutError

    async def _read(self, stream, order):
        async with contextlib.aclosing(stream):
            for expected in [*order.items, None]:
                order.asked += 1
                try:
                    item = await self.story.read_patiently(stream)
                except OSError:
                    with contextlib.suppress(OSError):
                        await anext(stream, None)
                        raise AssertionError(f"stream {order.number} failed, and read on") from None
                    raise
                assert item == expected, f"stream {order.number} lost an item, or ended early"
                if self.random.random() < 0.2:
                    await asyncio.sleep(self.story.pause())
