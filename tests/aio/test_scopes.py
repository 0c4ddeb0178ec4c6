"""A cancel scope of anyio cancels every wait, also that of a block's exit."""

import asyncio

import anyio
import pytest

import aioucx
from aioucx.testing import Relay
from tests.aio.messages import until_lost
from tests.aio.waiting import cancel, started

HOST = "127.0.0.1"
COUNT = 50


async def send_all(ep):
    for tag in range(COUNT):
        await ep.send(bytes(2000), tag)


@pytest.mark.parametrize("waits", [True, False], ids=["in-the-block", "at-its-exit"])
@pytest.mark.parametrize("block", ["endpoint", "worker", "listener"])
async def test_what_send_accepted_arrives_after_the_block_is_cancelled(
    make_worker, cleanup, block, waits, caplog
):
    sink = make_worker()
    sink.listen(auto_accept=True)
    relay = await cleanup.enter_async_context(Relay(HOST, sink.port, delay="5ms"))
    if block == "listener":
        manager = await aioucx.listen()
        relay = await cleanup.enter_async_context(Relay(HOST, manager.port, delay="5ms"))
        await sink.connect(HOST, relay.port)
        ep = await manager.accept()
    elif block == "worker":
        ep = await (manager := aioucx.Worker()).connect(HOST, relay.port)
    else:
        manager = ep = await aioucx.connect(HOST, relay.port)
    with anyio.CancelScope() as scope:
        async with manager:
            await send_all(ep)
            relay.drop_if = lambda _: True
            await ep.send(b"", COUNT)
            scope.cancel()
            if waits:
                await anyio.sleep_forever()
    assert scope.cancelled_caught
    relay.drop_if = None
    messages = sink.messages(peers=1)
    received = await until_lost(messages, "was cancelled") if waits else [m async for m in messages]
    assert [message.tag for message in received] == list(range(COUNT + 1))
    await ep.wait_closed()
    assert ep.worker.closed
    assert [text.split()[:2] for text in caplog.messages] == [["peer", "lost"]] * waits


@pytest.mark.parametrize("closer", ["endpoint", "worker"])
async def test_cancelling_an_explicit_close_aborts(make_relayed_pair, closer):
    client, server, relay = await make_relayed_pair()
    relay.drop_if = lambda datagram: len(datagram.data) > 1000
    await send_all(client)
    assert await cancel(await started((client if closer == "endpoint" else client.worker).close()))
    with pytest.raises(aioucx.PeerLostError):
        await server.recv()


async def test_an_active_messages_handler_may_use_scopes_and_task_groups(pair):
    async def handle(message):
        with anyio.move_on_after(0.001) as scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anyio.sleep_forever)
        outcomes.put_nowait(scope.cancelled_caught)

    (client, server), outcomes = pair, asyncio.Queue()
    server.worker.set_am_handler(1, handle)
    for _ in range(2):
        await client.send_am(1)
    assert [await outcomes.get(), await outcomes.get()] == [True, True]
