"""`rpc.sync` and `pubsub.sync`. What they share with the async forms is tested there."""

import asyncio
import contextvars
import gc
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import aioucx
from aioucx import pubsub, rpc
from aioucx.services.blocking import LoopThread
from tests.aio.waiting import block_until

HOST = "127.0.0.1"
user = contextvars.ContextVar("user")


class Shop:
    async def price(self, item):
        return {"tea": 2.5}[item]

    async def total(self, numbers):
        return sum([number async for number in numbers])

    async def doubled(self, numbers):
        async for number in numbers:
            yield 2 * number

    async def metadata(self):
        return rpc.context().metadata

    async def hang(self):
        await asyncio.Future()

    async def endless(self):
        while True:
            yield 1


@pytest.fixture
def server():
    thread = LoopThread(owner := Shop(), "server")
    yield thread.enter(lambda: rpc.serve(owner, errors=[KeyError]))
    thread.close()


def own_threads():
    names = "aioucx client", "aioucx publisher", "aioucx subscription"
    return [thread for thread in threading.enumerate() if thread.name in names]


def test_calls_stubs_options_and_errors_work_from_many_threads(server):
    async def sign(call, proceed):
        call.metadata["user"] = user.get(None)
        return await proceed()

    def signed_as(name):
        user.set(name)
        return client.options(metadata={"n": 1}).call("metadata")

    with rpc.sync.Client(HOST, server.port, middleware=[sign], errors=[KeyError]) as client:
        shop = client.stub(Shop)
        assert shop.price("tea") == 2.5
        assert shop.total(numbers=iter(range(100))) == 4950
        with pytest.raises(KeyError, match="cake"):
            shop.price("cake")
        with pytest.raises(TimeoutError):
            client.options(timeout=0.02).call("hang")
        with ThreadPoolExecutor(4) as pool:
            assert [*pool.map(signed_as, range(20))] == [{"n": 1, "user": n} for n in range(20)]
        assert client.stats().methods["metadata"].calls == 20
    assert not own_threads()
    with pytest.raises(aioucx.EndpointClosedError):
        shop.price("tea")


def test_an_iterator_that_blocks_can_wait_for_the_streams_own_items(server):
    questions, seen = queue.Queue(), []
    questions.put(1)
    with rpc.sync.Client(HOST, server.port) as client:
        for answer in client.stream("doubled", iter(questions.get, None)):
            seen.append(answer)
            questions.put(answer if answer < 16 else None)
    assert seen == [2, 4, 8, 16]


def test_ctrl_c_cancels_a_call_and_leaving_a_loop_its_stream(server):
    def interrupt():
        block_until(lambda: server.stats().running)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with rpc.sync.Client(HOST, server.port) as client:
        with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            client.call("hang")
        for _ in client.stream("endless"):
            break
        block_until(lambda: not server.stats().running)
        with client.stream("endless") as stream:
            next(stream)
        with pytest.raises(aioucx.EndpointClosedError):
            next(stream)


def test_closing_ends_another_threads_call_and_dropping_ends_the_thread(server):
    with ThreadPoolExecutor() as pool, rpc.sync.Client(HOST, server.port) as client:
        call = pool.submit(client.call, "hang")
        block_until(lambda: server.stats().running)
    assert isinstance(call.exception(), aioucx.EndpointClosedError)
    assert rpc.sync.Client(HOST, server.port).stub(Shop).price("tea") == 2.5
    gc.collect()
    block_until(lambda: not (own_threads() or server.stats().connections))


def test_events_are_published_retained_and_read_without_a_loop():
    with ThreadPoolExecutor() as pool, pubsub.sync.serve() as publisher:
        publisher.publish("a", 1, retain=True)
        publisher.publish("b", 2, retain=True)
        publisher.publish("b.gone", 0, retain=True)
        publisher.forget("b.gone")
        with pubsub.sync.subscribe(HOST, publisher.port, "a") as events:
            assert next(events) == pubsub.Event("a", 1, 0)
            with pytest.raises(TimeoutError):
                events.recv(timeout="10ms")
            events.add("b")
            assert events.recv() == pubsub.Event("b", 2, 0)
            events.remove("a")
            assert publisher.stats().subscribers[0].prefixes == ("b",)
            with pytest.raises(TypeError):
                publisher.publish("b", object())
            reading = pool.submit(list, events)
        assert reading.result() == []
    with pytest.raises(aioucx.EndpointClosedError):
        publisher.publish("a", 1)
    with pytest.raises(aioucx.ConfigError):
        pubsub.sync.serve(backlog=0)
    assert not own_threads()


PUBLISHER = """
import asyncio, multiprocessing, os, warnings
from aioucx import pubsub

def publish(publisher):
    for number in range(200):
        publisher.publish("tick", [number, bytes(20_000)])

def blocking():
    global publisher
    publisher = pubsub.sync.serve()
    print(publisher.port, flush=True)
    os.read(0, 1)
    publish(publisher)

async def on_a_loop():
    warnings.filterwarnings("ignore", "unclosed aioucx worker")
    publisher = await pubsub.serve()
    print(publisher.port, flush=True)
    await asyncio.to_thread(os.read, 0, 1)
    publish(publisher)

def in_a_child():
    child = multiprocessing.get_context("fork").Process(target=blocking)
    child.start()
    child.join()
"""


@pytest.mark.parametrize("main", ["blocking()", "asyncio.run(on_a_loop())", "in_a_child()"])
def test_a_program_that_publishes_and_exits_delivers_its_events(main):
    program = PUBLISHER + main
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with (
        subprocess.Popen([sys.executable, "-Wdefault", "-c", program], **pipes) as process,
        pubsub.sync.subscribe(HOST, int(process.stdout.readline())) as events,
    ):
        assert process.communicate(b"\n") == (b"", b"")
        assert [events.recv(timeout=20).value[0] for _ in range(200)] == [*range(200)]
