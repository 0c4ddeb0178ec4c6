"""Where our endpoints differ from ucxx's, so that no program can compare them."""

import asyncio
import types

import numpy as np
import pytest

import aioucx.integrations.ucxx as ucxx
from aioucx.integrations.ucxx import exceptions

LARGE = 20_000_000  # bytes; beyond any eager message


async def started(operation):
    task = asyncio.create_task(operation)
    await asyncio.sleep(0)
    return task


async def test_gpu_buffer_gets_an_error_that_says_so(connect):
    a, _ = await connect()
    gpu = types.SimpleNamespace(__cuda_array_interface__={})
    calls = [a.send(gpu), a.recv(gpu), a.am_send(gpu), a.send_obj(gpu), a.send_multi([b"", gpu])]
    for call in [*calls, ucxx.recv(gpu, 1)]:
        with pytest.raises(exceptions.UCXUnsupportedError, match="GPU memory"):
            await call


async def test_unfit_buffers_are_refused_and_consume_nothing(connect):
    a, b = await connect()
    await a.send(b"kept")
    with pytest.raises(ValueError, match="not contiguous"):
        await a.send(np.arange(10)[::2])
    with pytest.raises(TypeError, match="Python objects"):
        await a.send(np.array([None]))
    with pytest.raises(ValueError, match="read-only bytes"):
        await b.recv(bytes(4))
    assert await b.recv_obj() == b"kept"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("fields", [["id", "name"], ["id"]])
async def test_a_view_of_some_fields_neither_sends_nor_overwrites_the_others(
    connect, order, fields
):
    a, b = await connect()
    users = np.empty((2, 3), [("id", "u8"), ("password", "S8"), ("name", "S8")], order)
    users[...] = 7, b"hunter2", b"Ada"
    view = users[fields]
    await a.send(view)
    await a.am_send(view)
    await a.send_multi([view])
    with pytest.raises(ValueError, match="other fields"):
        await b.recv(view)
    for data in await b.recv_obj(), await b.am_recv(), *await b.recv_multi():
        assert b"hunter2" not in bytes(data)
        assert np.frombuffer(data, view.dtype).tolist() == view.ravel().tolist()


async def test_use_after_close_raises_close_error(connect):
    a, _ = await connect()
    uid = a.uid
    await a.close()
    assert (a.closed, a.alive, a.uid) == (True, False, uid)
    forced = a.recv(bytearray(1), 1, force_tag=True)
    for call in [a.send(b""), a.recv(bytearray(1)), forced, a.am_recv(), a.recv_multi()]:
        with pytest.raises(exceptions.UCXCloseError):
            await call
    with pytest.raises(exceptions.UCXCloseError):
        a.tag_probe()


@pytest.mark.parametrize("tag", [{}, {"tag": 4, "force_tag": True}])
async def test_cancelled_receive_loses_nothing(connect, tag):
    a, b = await connect()
    abandoned, buffer = bytearray(4), bytearray(4)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(b.recv(abandoned, **tag), 0.01)
    await a.send(b"late", **tag)
    await b.recv(buffer, **tag)
    assert (abandoned, buffer) == (bytes(4), b"late")


async def test_cancelled_receive_by_handle_keeps_the_handle(connect):
    a, b = await connect()
    send = await started(a.send(b"x" * LARGE))
    while not (found := b.tag_probe(remove=True)):
        await asyncio.sleep(0.001)
    receive = await started(b.recv_with_handle(bytearray(LARGE), found))
    assert receive.cancel()
    await asyncio.wait([receive])
    await b.recv_with_handle(buffer := bytearray(LARGE), found)
    assert buffer == b"x" * LARGE
    await send


async def test_handler_counts_as_active_from_its_first_line():
    counts = asyncio.Queue()
    listener = ucxx.create_listener(lambda _: counts.put_nowait(listener.active_clients))
    endpoint = await ucxx.create_endpoint("127.0.0.1", listener.port)
    assert await counts.get() == 1
    await endpoint.close()


async def test_client_by_address_is_sent_nothing_that_its_death_could_lose():
    endpoint = await ucxx.create_endpoint_from_worker_address(ucxx.get_worker_address())
    await endpoint.send(b"x", 1, force_tag=True)
    await ucxx.recv(bytearray(1), 1)
    await endpoint._endpoint.flush()
    [accepted] = set(endpoint._endpoint.worker.endpoints) - {endpoint._endpoint}
    assert accepted.stats().eager_sends == 0
    await endpoint.close()


@pytest.mark.parametrize("end", ["close", "abort"])
async def test_clean_end_and_lost_peer_give_the_same_errors(connect, end):
    a, b = await connect()
    waiting = [b.recv(bytearray(1), 1), b.recv(bytearray(1), 1, force_tag=True), b.am_recv()]
    waiting = [await started(receive) for receive in waiting]
    await a.send(b"last")
    await a._endpoint.flush()
    await a._endpoint.close() if end == "close" else a._endpoint.abort()
    for receive in waiting:
        with pytest.raises(exceptions.UCXCanceledError):
            await receive
    assert await b.recv_obj() == b"last"
    for call in b.recv_obj(), b.am_recv(), b.send(b"late"):
        with pytest.raises(exceptions.UCXConnectionResetError):
            await call


async def test_concurrent_objects_and_frames_do_not_mix(connect):
    a, b = await connect()
    objects = [bytes([n]) * 100_000 * n for n in range(5)]
    results = await asyncio.gather(
        *(b.recv_obj() for _ in objects),
        *(b.recv_multi("m") for _ in objects),
        *(a.send_obj(value) for value in objects),
        *(a.send_multi([value, value], "m") for value in objects),
    )
    assert results[:5] == objects
    assert [list(map(bytes, frames)) for frames in results[5:10]] == [[v, v] for v in objects]


async def test_no_frames_arrive_as_an_empty_list(connect):
    a, b = await connect()
    await a.send_multi([])
    assert await b.recv_multi() == []


@pytest.mark.parametrize("message", [b"", b"plain", b"\xff" * 64, (1).to_bytes(8, "little") * 3])
async def test_recv_multi_refuses_a_plain_message(connect, message):
    a, b = await connect()
    await a.send(message)
    with pytest.raises(exceptions.UCXError, match="not from send_multi"):
        await b.recv_multi()


async def test_allocator_that_gives_too_little_raises_truncated(connect):
    a, b = await connect()
    await a.send_obj(b"four")
    with pytest.raises(exceptions.UCXMessageTruncatedError):
        await b.recv_obj(allocator=lambda size: bytearray(size - 1))


async def test_unread_active_messages_hold_their_sender_back(connect, monkeypatch):
    monkeypatch.setenv("AIOUCX_RECV_BUDGET", "1M")
    a, b = await connect()
    await a.am_send(bytes(2**20))
    second = asyncio.create_task(a.am_send(bytes(2**21)))
    await asyncio.wait([second], timeout=0.1)
    assert not second.done()
    assert [len(await b.am_recv()) for _ in range(2)] == [2**20, 2**21]
    await second


@pytest.mark.parametrize("end", ["close", "abort"])
async def test_everything_sent_before_the_end_is_readable_after_it(connect, end):
    a, b = await connect()
    ended = asyncio.Event()
    b.set_close_callback(ended.set)
    for n in range(50):
        await a.send(bytes([n]) * 1000)
        await a.send(bytes([n]), n, force_tag=True)
        await a.am_send(bytes([n]))
    await a.close() if end == "close" else a.abort()
    await ended.wait()
    for n in range(50):
        await b.recv(forced := bytearray(1), n, force_tag=True)
        assert (await b.recv_obj(), forced[0], (await b.am_recv())[0]) == (bytes([n]) * 1000, n, n)


async def test_abort_fails_an_unmatched_send(connect):
    a, _ = await connect()
    send = await started(a.send(bytes(LARGE)))
    a.abort()
    with pytest.raises(exceptions.UCXCanceledError):
        await send


async def test_peers_close_fails_an_unmatched_send(connect):
    a, b = await connect()
    send = await started(a.send(bytes(LARGE)))
    await b.close()
    with pytest.raises(exceptions.UCXConnectionResetError):
        await send


async def test_close_goes_on_delivering_after_its_period_and_a_cancellation(connect):
    a, b = await connect()
    send = await started(a.send(bytes(LARGE)))
    before = asyncio.all_tasks()
    await a.close(period=1_000_000)
    (closing,) = asyncio.all_tasks() - before
    closing.cancel()  # as the end of `asyncio.run` would
    assert not send.done()
    assert len(await b.recv_obj()) == LARGE
    await send


async def test_failing_close_callback_is_logged_and_the_close_goes_on(connect, caplog):
    a, b = await connect()
    a.set_close_callback(lambda: 1 / 0)
    await a.close()
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(exceptions.UCXError):
        await b.am_recv()


async def test_sends_wait_to_leave_again_once_a_blocked_peer_has_caught_up(connect, monkeypatch):
    async def drain(_):
        await awake.wait()
        await asyncio.sleep(0.01)  # as when the message must ask for socket room
        drains.append(asyncio.current_task())

    ucxx.init(progress_mode="blocking")
    a, _ = await connect()
    awake, drains = asyncio.Event(), []
    monkeypatch.setattr("aioucx.Endpoint.drain", drain)
    await a.send(b"while the peer is blocked")
    awake.set()
    await asyncio.sleep(0.1)
    await a.send(b"afterwards")
    assert asyncio.current_task() in drains
