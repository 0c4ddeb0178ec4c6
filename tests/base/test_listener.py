"""Handlers, the backlog, and the end of a listener."""

import asyncio
import contextvars

import pytest

import aioucx
from tests.aio.messages import assert_works
from tests.aio.waiting import cancel, started, until
from tests.base.servers import echo


@pytest.mark.usefixtures("each_loop")
async def test_each_endpoint_has_a_handler_of_its_own(api, make_worker):
    async def talk(number):
        async with await api.connect("127.0.0.1", listener.port) as ep:
            await ep.send(b"", number)
            return (await ep.recv()).tag

    listener = make_worker().listen(echo)
    assert await asyncio.gather(*map(talk, range(20))) == list(range(20))


async def test_a_handler_that_returns_flushes_and_closes(make_worker):
    listener = make_worker().listen(lambda ep: ep.send(b"welcome"))
    ep = await make_worker().connect("127.0.0.1", listener.port)
    assert [message.data async for message in ep] == [b"welcome"]


async def test_a_handler_that_raises_is_logged_and_ends_only_its_endpoint(make_worker, caplog):
    async def divide(ep):
        await ep.send(b"", 6 // (await ep.recv()).tag)

    listener = make_worker().listen(divide)
    bad, good = [await make_worker().connect("127.0.0.1", listener.port) for _ in range(2)]
    await bad.send(b"", 0)
    with pytest.raises(aioucx.PeerLostError, match=r"raised ZeroDivisionError$"):
        await bad.recv()
    await good.send(b"", 2)
    assert (await good.recv()).tag == 3
    assert [each.exc_info[0] for each in caplog.records if each.exc_info] == [ZeroDivisionError]


async def test_a_handler_runs_in_the_context_of_listen(make_worker):
    name, seen = contextvars.ContextVar("name"), []

    async def note(ep):
        seen.append(name.get())

    worker = make_worker()
    name.set("listen")
    worker.listen(note)
    name.set("a task that happens to poll the socket")
    for _ in range(5):
        await worker.connect("127.0.0.1", worker.port)
    await until(lambda: len(seen) == 5)
    assert set(seen) == {"listen"}


async def test_a_full_backlog_refuses_until_an_accept(make_worker):
    listener, worker = make_worker(accept_backlog=1).listen(), make_worker()
    await worker.connect("127.0.0.1", listener.port)
    with pytest.raises(aioucx.ConnectError, match="accept_backlog=1"):
        await worker.connect("127.0.0.1", listener.port)
    await listener.accept()
    await worker.connect("127.0.0.1", listener.port)


async def test_a_client_that_left_before_the_accept_can_still_be_read(api, make_worker):
    listener = make_worker().listen()
    async with await api.connect("127.0.0.1", listener.port) as client:
        await client.send(b"in passing")
    assert [message.data async for message in await listener.accept()] == [b"in passing"]


async def test_close_only_stops_accepting(api):
    listener = await api.listen()
    async with await api.connect("127.0.0.1", listener.port) as client:
        server = await listener.accept()
        accept, serving = await started(listener.accept()), await started(listener.serve_forever())
        listener.close()
        await serving
        with pytest.raises(aioucx.EndpointClosedError):
            await accept
        with pytest.raises(aioucx.ConnectError, match="not listening"):
            await api.connect("127.0.0.1", listener.port)
        await assert_works(client, server)
    await until(lambda: listener.worker.closed)


async def test_leaving_the_block_closes_endpoints_and_joins_handlers(api, make_worker):
    ended = []

    async def serve(ep):
        await echo(ep)
        await asyncio.sleep(0.01)
        ended.append(ep)

    async with await api.listen(serve) as listener:
        client = await make_worker().connect("127.0.0.1", listener.port)
    assert len(ended) == 1
    assert isinstance(await client.wait_closed(), aioucx.EndpointClosedError)
    make_worker(port=listener.port)


async def test_a_worker_has_one_listener_at_a_time(make_worker):
    worker = make_worker()
    serving = await started(worker.listen().serve_forever())
    with pytest.raises(RuntimeError, match="already has a listener"):
        worker.listen()
    await cancel(serving)
    listener = worker.listen(echo)
    with pytest.raises(RuntimeError, match="handler"):
        await listener.accept()
    await make_worker().connect("127.0.0.1", worker.port)


async def test_a_handler_may_close_its_own_worker(make_worker):
    async def shut_down(ep):
        await ep.send(b"bye")
        await ep.worker.close()

    listener = make_worker().listen(shut_down)
    ep = await make_worker().connect("127.0.0.1", listener.port)
    assert [message.data async for message in ep] == [b"bye"]
    await listener.serve_forever()
