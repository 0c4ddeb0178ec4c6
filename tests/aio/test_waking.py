"""Tasks are resumed straight from the socket's callback, and asyncio's rules still hold."""

import asyncio
import contextvars

import pytest

from tests.aio.waiting import TIMEOUT, cancel, started

pytestmark = [pytest.mark.usefixtures("each_loop"), pytest.mark.without_tls]


@pytest.fixture
async def pair(make_pair):
    return await make_pair(poll_time=0)


async def test_a_task_that_is_cancelled_by_one_woken_with_it_loses_nothing(pair):
    async def cancel_the_other():
        await server.recv(1)
        second.cancel("too late")

    client, server = pair
    first, second = await started(cancel_the_other()), await started(server.recv(2))
    assert client.try_send(b"", 1) and client.try_send(b"kept", 2)
    await first
    with pytest.raises(asyncio.CancelledError, match="too late"):
        await second
    assert (await server.recv()).data == b"kept"


async def test_a_cancellation_keeps_its_message(pair):
    receive = await started(pair[0].recv())
    receive.cancel("enough")
    with pytest.raises(asyncio.CancelledError, match="enough"):
        await receive


async def test_each_task_is_resumed_as_itself_and_in_its_own_context(pair):
    async def receive(tag):
        name.set(tag)
        await server.recv(tag)
        return name.get(), asyncio.current_task()

    (client, server), name = pair, contextvars.ContextVar("name")
    tasks = [await started(receive(tag)) for tag in range(3)]
    for tag in range(3):
        await client.send(b"", tag)
    assert await asyncio.gather(*tasks) == list(enumerate(tasks))


async def test_two_tasks_that_keep_waking_each_other_starve_no_third(pair):
    async def echo(ep):
        while True:
            await ep.send(b"")
            await ep.recv()

    tasks = [await started(echo(ep)) for ep in pair]
    async with asyncio.timeout(TIMEOUT):
        while pair[0].stats().messages_received < 100:
            await asyncio.sleep(0)
    assert [await cancel(task) for task in tasks] == [True, True]
