"""`Listener.shutdown` waits for the handlers of active messages."""

import asyncio

import pytest

from aioucx.engine.lifecycle import shutdown
from tests.aio.waiting import cancel, started, turns, until
from tests.base.servers import answers, echo, echo_until_an_error

HOST = "127.0.0.1"


@pytest.mark.parametrize("handler", [None, echo, echo_until_an_error])
async def test_active_messages_are_handled_and_answered(make_worker, handler, caplog):
    async def measure(message):
        await gate.wait()
        await message.endpoint.send(b"", len(await message.fetch()))

    gate, worker = asyncio.Event(), make_worker()
    worker.set_am_handler(1, measure)
    listener = worker.listen(handler, auto_accept=handler is None)
    reader = await started(answers(worker.messages()))
    ep = await make_worker().connect(HOST, listener.port)
    sends = [await started(ep.send_am(1, bytes(size))) for size in (10, 3_000_000, 20)]
    stopping = await started(listener.shutdown())
    await until(lambda: worker.endpoints[0]._connection.has_eof)
    await turns(10)
    gate.set()
    assert await answers(ep) == [10, 3_000_000, 20]
    await asyncio.gather(stopping, *sends, cancel(reader))
    assert not caplog.records


async def test_it_waits_for_the_active_messages_of_departed_peers(make_worker):
    async def store(message):
        await gate.wait()
        await asyncio.sleep(shutdown.LOOK_INTERVAL)
        stored.append(message.data)

    stored, gate, worker = [], asyncio.Event(), make_worker()
    worker.set_am_handler(1, store)
    listener = worker.listen(auto_accept=True)
    async with await make_worker().connect(HOST, listener.port) as ep:
        for data in b"one", b"two":
            await ep.send_am(1, data)
    await until(lambda: not worker.endpoints)
    gate.set()
    await listener.shutdown()
    assert stored == [b"one", b"two"]
