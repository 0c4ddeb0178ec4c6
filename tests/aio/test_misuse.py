"""A call that makes no sense raises, and never passes for a success or a clean end."""

import asyncio
import contextlib
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import aioucx
from tests.aio.messages import assert_works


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


async def test_a_float_is_no_tag_even_if_it_equals_that_of_a_queued_message(pair):
    client, server = pair
    await client.send(b"seven", 7)
    await client.flush()
    for source in server, server.worker:
        with pytest.raises(TypeError, match="tag"):
            await source.recv(7.0)
        with pytest.raises(TypeError, match="tag"):
            await source.recv_into(bytearray(5), 7.0)
        with pytest.raises(TypeError, match="tag"):
            source.probe(7.0)
    assert (await server.recv(7)).data == b"seven"


@pytest.mark.parametrize("already_read", [0, 2])
@pytest.mark.parametrize("aborted", ["endpoint", "worker"])
async def test_our_own_abort_with_stream_bytes_unread_is_no_clean_end(pair, aborted, already_read):
    client, server = pair
    await client.stream_send(b"unread")
    await client.flush()
    await server.stream_recv(already_read)
    (server if aborted == "endpoint" else server.worker).abort()
    for _ in range(2):
        with pytest.raises(aioucx.EndpointClosedError):
            await server.stream_recv(100)


async def test_our_own_abort_with_messages_unread_is_no_clean_end(pair):
    client, server = pair
    await client.send(b"unread")
    await client.flush()
    server.worker.abort()
    with pytest.raises(aioucx.EndpointClosedError):
        await anext(server)
