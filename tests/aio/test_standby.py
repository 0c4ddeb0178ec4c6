"""`progress="thread"`: what goes on while the loop is blocked, and what must wait for it."""

import asyncio
import gc
import logging
import threading
import time
from types import SimpleNamespace

import pytest

import aioucx
from aioucx.protocol import rma_target
from tests.aio.waiting import TIMEOUT, block_until, started, until

MIB = 1024 * 1024
LONG_ENOUGH = 0.1  # seconds in which the thread would have done what it must not


@pytest.fixture
def elsewhere():
    """`elsewhere(coroutine)` runs it on a loop in another thread. `.result()` blocks ours."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield lambda work: asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, TIMEOUT), loop)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def visit(elsewhere):
    """`visit(worker)` gives a future of a plain peer's endpoint to it, on the other loop."""
    workers = []

    async def connect(packed):
        workers.append(worker := aioucx.Worker())
        return await worker.connect_address(packed)

    async def abort():
        for worker in workers:
            worker.abort()

    yield lambda worker: elsewhere(connect(worker.pack_address()))
    elsewhere(abort()).result()


@pytest.fixture
def make_ends(make_worker, visit):
    """Our endpoint, whose worker has the thread, and the peer's."""

    async def make(**settings):
        listener = make_worker(progress="thread", **settings).listen()
        theirs = await asyncio.wrap_future(visit(listener.worker))
        return await listener.accept(), theirs

    return make


def standby_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("aioucx ")]


@pytest.mark.parametrize("size", [8, 60_000, MIB])
async def test_messages_arrive_while_their_sender_blocks(make_ends, elsewhere, size, each_loop):
    ours, theirs = await make_ends(mtu=1500)
    sends = [await started(ours.send(bytes([tag]) * size, tag)) for tag in range(3)]
    for tag in range(3):
        assert elsewhere(theirs.recv(tag)).result().data == bytes([tag]) * size
    await asyncio.gather(*sends)


async def test_a_blocked_receiver_takes_its_budget_and_a_close(make_ends, elsewhere, each_loop):
    ours, theirs = await make_ends()

    async def send_and_close():
        for tag in range(300):
            await theirs.send(bytes(50_000), tag)
        await theirs.close()

    elsewhere(send_and_close()).result()
    assert [message.tag async for message in ours] == list(range(300))


async def test_a_posted_receive_is_filled_while_the_loop_blocks(make_ends, elsewhere):
    ours, theirs = await make_ends()
    receive = await started(ours.recv_into(buffer := bytearray(8 * MIB)))
    elsewhere(theirs.send(b"x" * len(buffer))).result()
    assert buffer == b"x" * len(buffer)
    assert len((await receive).data) == len(buffer)


async def test_a_program_that_keeps_probing_without_an_await_gets_its_message(make_ends, elsewhere):
    ours, theirs = await make_ends()
    elsewhere(theirs.send(b"late"))
    block_until(ours.probe)


async def test_a_dead_peer_is_noticed_while_the_loop_blocks(make_ends, elsewhere, each_loop):
    ours, theirs = await make_ends(keepalive="10ms")

    async def vanish():
        theirs.worker._driver.stop()

    elsewhere(vanish()).result()
    block_until(lambda: ours.closed)
    with pytest.raises(aioucx.PeerLostError, match="port is closed"):
        await ours.recv()


async def test_clients_come_in_while_the_loop_blocks_up_to_the_backlog(make_worker, visit):
    listener = make_worker(progress="thread", accept_backlog=2).listen()
    admitted = [visit(listener.worker).result().uid for _ in range(2)]
    third = visit(listener.worker)
    time.sleep(LONG_ENOUGH)
    assert not third.done()
    with pytest.raises(aioucx.ConnectError, match="backlog is full"):
        await asyncio.wrap_future(third)
    assert [(await listener.accept()).uid for _ in range(2)] == admitted


async def test_screens_handlers_and_logs_run_on_the_loop(make_worker, visit, elsewhere, caplog):
    caplog.set_level(logging.INFO, "aioucx")
    threads, worker = [], make_worker(progress="thread")
    worker.listen(auto_accept=True, screen=lambda _: threads.append(threading.get_ident()))
    worker.set_am_handler(1, lambda _: threads.append(threading.get_ident()))
    connecting = visit(worker)
    time.sleep(LONG_ENOUGH)
    assert not threads
    theirs = await asyncio.wrap_future(connecting)
    elsewhere(theirs.send_am(1)).result()
    elsewhere(theirs.close()).result()
    await until(lambda: len(threads) >= 2 and not worker.endpoints)
    logged = [record.thread for record in caplog.records if record.worker == worker._driver.name]
    assert logged and {*threads, *logged} == {threading.get_ident()}


async def test_data_moves_while_a_screen_blocks(make_worker, visit, elsewhere):
    worker, first = make_worker(progress="thread"), []

    def screen(_):
        if first:
            elsewhere(first[0].send(b"meanwhile")).result()
            elsewhere(first.pop().flush()).result()

    worker.listen(auto_accept=True, screen=screen)
    first.append(await asyncio.wrap_future(visit(worker)))
    await asyncio.wrap_future(visit(worker))
    assert (await worker.recv()).data == b"meanwhile"


async def test_background_memory_is_served_while_the_loop_blocks(make_ends, elsewhere):
    ours, theirs = await make_ends()
    key = ours.worker.map_memory(memory := bytearray(MIB), background=True).key
    elsewhere(theirs.put(b"x" * MIB, key)).result()
    elsewhere(theirs.atomic("swap", key, 0, 0)).result()
    elsewhere(theirs.get(copy := bytearray(MIB), key)).result()
    assert copy == memory == bytes(8) + b"x" * (MIB - 8)


async def test_other_memory_waits_for_an_await_and_holds_up_no_message(make_ends, elsewhere):
    ours, theirs = await make_ends()
    key = ours.worker.map_memory(memory := bytearray(MIB + 16)).key
    accesses = [
        elsewhere(theirs.put(b"x" * MIB, key, 16)),
        elsewhere(theirs.atomic("xor", key, 0, -1)),
        elsewhere(theirs.get(copy := bytearray(8), key, 8)),
    ]
    elsewhere(theirs.send(b"behind them"))
    block_until(ours.probe)
    time.sleep(LONG_ENOUGH)
    assert not any(memory) and not any(access.done() for access in accesses)
    memory[8:16] = b"computed"
    await asyncio.gather(*map(asyncio.wrap_future, accesses))
    assert (memory, copy) == (b"\xff" * 8 + b"computed" + b"x" * MIB, b"computed")


async def test_waiting_puts_take_bounded_memory(make_ends, elsewhere, monkeypatch):
    monkeypatch.setattr(rma_target, "MAX_POSTPONED", MIB)
    ours, theirs = await make_ends()
    key = ours.worker.map_memory(memory := bytearray(32 * MIB)).key
    put = elsewhere(theirs.put(b"x" * len(memory), key))
    block_until(lambda: ours.worker._engine.needs_program)
    time.sleep(LONG_ENOUGH)
    assert ours.worker._engine._postponed._size < 8 * MIB
    await asyncio.wrap_future(put)
    assert memory == b"x" * len(memory)


async def test_a_long_get_does_not_read_on_while_the_loop_blocks(make_ends, elsewhere):
    ours, theirs = await make_ends()
    key = ours.worker.map_memory(memory := bytearray(64 * MIB)).key
    get = elsewhere(theirs.get(copy := bytearray(len(memory)), key))
    await until(lambda: ours.worker._engine.needs_program)
    memory[-7:] = b"scratch"
    time.sleep(2 * LONG_ENOUGH)
    memory[-7:] = b"settled"
    await asyncio.wrap_future(get)
    assert copy[-7:] == b"settled"


async def test_unmapping_fails_the_accesses_that_waited(make_ends, elsewhere):
    ours, theirs = await make_ends()
    with ours.worker.map_memory(memory := bytearray(8)) as region:
        put = elsewhere(theirs.put(b"too late", region.key))
        add = elsewhere(theirs.atomic("add", region.key, 0, 1))
        block_until(lambda: len(ours.worker._engine._postponed.steps) == 2)
    for access in put, add:
        with pytest.raises(aioucx.RemoteAccessError, match="unmapped"):
            await asyncio.wrap_future(access)
    assert not any(memory)


async def test_what_is_thrown_on_the_thread_fails_the_worker(make_ends, elsewhere, monkeypatch):
    ours, theirs = await make_ends()
    receive = await started(ours.recv())
    broken = SimpleNamespace(run_round=lambda: 1 / 0, has_work=False)
    monkeypatch.setattr(ours._driver.loan, "pump", broken)
    elsewhere(theirs.send(b"wake up"))
    block_until(lambda: not standby_threads())
    with pytest.raises(aioucx.PeerLostError, match="ZeroDivisionError"):
        await receive
    assert "aborted" in str(elsewhere(theirs.wait_closed()).result())


async def test_only_a_worker_that_asks_has_a_thread_and_it_ends_with_the_worker(make_worker):
    make_worker()
    assert not standby_threads()
    closed, aborted = make_worker(progress=" Thread"), make_worker(progress="thread")
    assert len(standby_threads()) == 2
    await closed.close()
    aborted.abort()
    assert not standby_threads()
    with pytest.warns(ResourceWarning):
        aioucx.Worker(config=aioucx.Config(progress="thread"))
        gc.collect()
    await until(lambda: not standby_threads())
