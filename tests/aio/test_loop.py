"""Tasks, eager ones too, and the loop that a worker belongs to."""

import asyncio
import contextlib
import inspect
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import aioucx
from aioucx.engine.observe import inspector
from tests.aio.messages import assert_works
from tests.aio.waiting import cancel, started

HOST = "127.0.0.1"


def drive(call):
    """Run a call with no loop, as far as it goes without waiting."""
    if inspect.iscoroutine(result := call()):
        with contextlib.closing(result), contextlib.suppress(StopIteration):
            result.send(None)


@pytest.mark.parametrize("own_loop", [False, True])
async def test_another_thread_is_refused_while_the_owners_loop_is_busy(make_worker, own_loop):
    worker = make_worker()
    listener = worker.listen()
    peer = await make_worker().connect("127.0.0.1", worker.port)
    ep, region = await listener.accept(), worker.map_memory(bytearray(8))
    await peer.send(b"queued")
    await peer.flush()
    calls = [
        *[lambda: ep.send(b"foreign")] * 200,
        lambda: ep.try_send(b"foreign"),
        lambda: ep.send_obj(1),
        lambda: ep.send_am(1),
        lambda: ep.stream_send(b"foreign"),
        lambda: ep.stream_recv(1),
        lambda: ep.recv_into(bytearray(8)),
        lambda: ep.put(b"foreign", region.key),
        lambda: worker.map_memory(bytearray(1)),
        lambda: worker.set_am_handler(1, print),
        lambda: worker.connect("127.0.0.1", worker.port),
        *(ep.recv, ep.probe, ep.flush, ep.drain, ep.fence, ep.reset, ep.send_eof, ep.wait_closed),
        *(ep.close, ep.abort, region.unmap, listener.accept, listener.close, listener.shutdown),
        *(worker.recv, worker.messages().__anext__, worker.probe, worker.close, worker.abort),
    ]

    def misuse():
        for call in calls:
            with pytest.raises(RuntimeError, match="belong to the loop"):
                drive(call)
        return ep.stats(), worker.stats(), ep.closed, worker.closed, repr(ep), repr(worker)

    async def misuse_in_a_loop():
        return misuse()

    await ep.send(b"in mid-turn")
    with ThreadPoolExecutor() as pool:  # whose end blocks this loop
        looked = pool.submit(asyncio.run, misuse_in_a_loop()) if own_loop else pool.submit(misuse)
    assert looked.result()[2:4] == (False, False)
    assert [(await each.recv()).data for each in (ep, peer)] == [b"queued", b"in mid-turn"]
    await assert_works(ep, peer)


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="new in Python 3.12")
async def test_handlers_work_with_eager_tasks(make_worker):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    listener = make_worker().listen(lambda ep: ep.send(b"welcome"))
    ep = await make_worker().connect("127.0.0.1", listener.port)
    assert [message.data async for message in ep] == [b"welcome"]
    assert listener.worker.stats().retransmits == 0


async def test_a_connection_costs_the_same_however_many_accept_calls_wait(make_worker):
    async def calls_with(waiting):
        listener, events = make_worker().listen(), itertools.count()
        accepts = [asyncio.create_task(listener.accept()) for _ in range(waiting)]
        await asyncio.sleep(0)
        sys.setprofile(lambda frame, *_: frame.f_code.co_name == "accept" and next(events))
        try:
            await worker.connect("127.0.0.1", listener.port)
            await accepts[0]
            await cancel(accepts[-1])
        finally:
            sys.setprofile(None)
        listener.close()
        await asyncio.gather(*accepts, return_exceptions=True)
        return next(events)

    worker = make_worker()
    assert 0 < await calls_with(2000) == await calls_with(2)


async def test_an_accept_that_is_cancelled_as_it_wakes_passes_its_endpoint_on(make_worker):
    def handle_opened(connection):  # by now the accept has its result, and its task has not run
        aioucx.Worker._handle_opened(listener.worker, connection)
        first.cancel()

    listener = make_worker().listen()
    listener.worker._handle_opened = handle_opened
    first, second = await started(listener.accept()), await started(listener.accept())
    client = await make_worker().connect("127.0.0.1", listener.port)
    await assert_works(client, await second)
    assert first.cancelled()


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="new in Python 3.12")
@pytest.mark.parametrize("bound", [HOST, "::1"])
async def test_a_name_connects_under_eager_tasks(make_worker, bound):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    listener = make_worker(bound).listen(auto_accept=True)
    for connect in [aioucx.connect, make_worker(bound).connect] * 10:
        async with await connect("localhost", listener.port) as ep:
            assert ep.peer_address == (bound, listener.port)


async def test_our_own_blocked_loop_is_not_blamed_on_the_peer(pair):
    client, _ = pair
    await client.send(b"x")
    time.sleep(inspector.OVERDUE + 0.1)
    text = str(client.worker.inspect())
    assert "own loop is blocked" in text
    assert "answer" not in text
