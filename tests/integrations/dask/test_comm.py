import asyncio
import gc
import threading
import tracemalloc
import weakref
from contextlib import asynccontextmanager, suppress

import dask
import numpy as np
import pytest
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import Serialized, ToPickle, to_serialize

import aioucx
from aioucx.integrations.dask import connection
from aioucx.integrations.dask.connection import IN_PLACE_SIZE
from aioucx.integrations.dask.frames import (
    HUGE_FRAME,
    LARGE_FRAME,
    pack_frames,
    recv_frames,
    start_sending,
)
from aioucx.testing import Relay

MIB = 2**20


def noise(size, seed=0):
    return np.frombuffer(bytearray(np.random.default_rng(seed).bytes(size)), np.uint8)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


@asynccontextmanager
async def relayed_pair():
    accepted = asyncio.Queue()
    async with (
        listen("aioucx://127.0.0.1", accepted.put) as listener,
        Relay(*listener.get_host_port()) as relay,
    ):
        comms = await connect(f"aioucx://127.0.0.1:{relay.port}"), await accepted.get()
        yield *comms, relay
        await asyncio.gather(*(comm.close() for comm in comms))
        await asyncio.wait([comm._connection._task for comm in comms])


@pytest.mark.parametrize("size", [0, 1, 70_000, LARGE_FRAME - 1, LARGE_FRAME, HUGE_FRAME])
async def test_an_array_arrives_equal_and_writable(pair, size):
    client, server = pair
    written = await client.write({"op": "put", "x": to_serialize(noise(size))})
    message = await server.read()
    assert size < written < size + 1000
    assert message["op"] == "put"
    assert np.array_equal(message["x"], noise(size))
    assert message["x"].flags.writeable


@pytest.mark.parametrize("wrap", [to_serialize, ToPickle])
async def test_arrays_of_any_layout_arrive_equal_and_aligned(pair, wrap):
    client, server = pair
    square = np.arange(400 * 400.0).reshape(400, 400)
    arrays = [noise(3), square[0], square, square.T, square[::2], square, np.empty((0, 3))]
    await client.write([wrap(array) for array in arrays])
    for received, sent in zip(await server.read(), arrays, strict=True):
        assert np.array_equal(received, sent)
        assert received.flags.aligned


async def test_both_sides_may_write_more_than_the_budget_before_reading(comm_pair, monkeypatch):
    monkeypatch.setenv("AIOUCX_RECV_BUDGET", "1MiB")
    sizes = [3 * MIB, 10, 100_000, LARGE_FRAME] * 8
    async with comm_pair() as pair, asyncio.timeout(10):
        for comm in pair:
            for seed, size in enumerate(sizes):
                await comm.write([to_serialize(noise(size, seed))])
        for comm in pair:
            for seed, size in enumerate(sizes):
                assert np.array_equal((await comm.read())[0], noise(size, seed))


async def test_a_message_may_have_hundreds_of_large_frames(pair):
    client, server = pair
    arrays = [noise(LARGE_FRAME, seed) for seed in range(200)]
    await client.write([to_serialize(array) for array in arrays])
    assert np.array_equal(await server.read(), arrays)


async def test_a_sharded_array_is_not_copied_even_when_forwarded(comm_pair, monkeypatch):
    monkeypatch.setattr(connection, "READER_WAIT", 60)  # however busy this machine is
    array = noise(32 * MIB + 8)
    with dask.config.set({"distributed.comm.shard": "4MiB"}):
        async with comm_pair(deserialize=False) as (client, scheduler):
            tracemalloc.start()
            try:
                [held], _ = await asyncio.gather(
                    scheduler.read(), client.write([to_serialize(array)])
                )
                [back], _ = await asyncio.gather(client.read(), scheduler.write([held]))
                _, peak = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
    assert isinstance(held, Serialized) and len(held.frames) == 9
    assert np.array_equal(back, array)
    assert peak < 2.25 * array.nbytes  # one for each of the two receivers


@pytest.mark.parametrize("size", [MIB, HUGE_FRAME, IN_PLACE_SIZE])
async def test_an_idle_comm_holds_on_to_no_array(pair, size):
    client, server = pair
    array = noise(size)
    await client.write([to_serialize(array)])
    [received] = await server.read()
    references = [weakref.ref(array), weakref.ref(received)]
    del array, received
    await until(lambda: all(reference() is None for reference in references))


async def test_an_unserialisable_message_raises_and_the_comm_lives(pair):
    client, server = pair
    with pytest.raises(TypeError, match="serialize"):
        await client.write([to_serialize(threading.Lock())], on_error="raise")
    await client.write("next")
    assert await server.read() == "next"


async def test_close_delivers_a_large_message(pair):
    client, server = pair
    await client.write([to_serialize(noise(8 * MIB))])
    _, [received] = await asyncio.gather(client.close(), server.read())
    assert np.array_equal(received, noise(8 * MIB))


@pytest.mark.parametrize("sizes", [[320_000], [HUGE_FRAME - 1], [100_000] * 10, [320_000] * 5])
async def test_close_returns_with_frames_unread_which_can_then_be_read(pair, sizes, caplog):
    client, server = pair
    arrays = [noise(size, seed) for seed, size in enumerate(sizes)]
    await client.write([to_serialize(array) for array in arrays])
    await asyncio.wait_for(client.close(), 10)
    assert not server.closed()
    assert np.array_equal(await server.read(), arrays)
    assert not caplog.records


@pytest.mark.parametrize("reading", [True, False], ids=["read at once", "read later"])
@pytest.mark.parametrize(
    "sizes", [[80], [100_000], [MIB], [MIB] * 12, [HUGE_FRAME], [9 * MIB, MIB]]
)
async def test_arrays_may_be_changed_once_they_are_written(pair, sizes, reading):
    async def read_twice():
        return await server.read(), await server.read()

    client, server = pair
    reader = asyncio.create_task(read_twice()) if reading else read_twice()
    for seed in range(2):  # the second may have to wait for the first
        arrays = [noise(size, seed) for size in sizes]
        await client.write([to_serialize(array) for array in arrays])
        for array in arrays:
            array[:] = 0
    for seed, message in enumerate(await reader):
        for array, size in zip(message, sizes, strict=True):
            assert np.array_equal(array, noise(size, seed))


async def test_a_write_that_is_cancelled_before_its_reader_comes_arrives_as_it_was(
    pair, monkeypatch
):
    monkeypatch.setattr(connection, "READER_WAIT", 60)
    client, server = pair
    writing = asyncio.create_task(client.write([to_serialize(array := noise(IN_PLACE_SIZE))]))
    await until(server._connection._endpoint.probe)
    writing.cancel()
    await asyncio.wait([writing])
    array[:] = 0
    assert np.array_equal(await server.read(), [noise(IN_PLACE_SIZE)])


async def test_a_write_that_is_cancelled_in_mid_transfer_ends_the_comm(pair, monkeypatch):
    monkeypatch.setattr(connection, "READER_WAIT", 60)
    client, server = pair
    writing = asyncio.create_task(client.write([to_serialize(noise(IN_PLACE_SIZE))]))
    await (endpoint := server._connection._endpoint).recv()  # the head
    await until(endpoint.probe)
    writing.cancel()
    await until(client.closed)
    with pytest.raises(CommClosedError):
        await server.read()


async def test_a_read_that_is_cancelled_while_it_deserialises_leaves_no_hole(pair, monkeypatch):
    async def from_frames(*_):
        begun.set()
        await asyncio.Event().wait()

    client, server = pair
    begun = asyncio.Event()
    with monkeypatch.context() as patch:
        patch.setattr("aioucx.integrations.dask.comm.from_frames", from_frames)
        await client.write("first")
        await client.write("second")
        reading = asyncio.create_task(server.read())
        await begun.wait()
        reading.cancel()
        await asyncio.wait([reading])
    with pytest.raises(CommClosedError):
        await server.read()


def raise_eof():
    raise EOFError


class Truncated:
    def __reduce__(self):
        return raise_eof, ()


async def test_truncated_data_ends_the_comm(pair):
    client, server = pair
    await client.write([ToPickle(Truncated())])
    with pytest.raises(CommClosedError, match="truncated"):
        await server.read()
    assert server.closed()


async def test_another_thread_may_ask_whether_a_comm_is_closed(pair):
    client, server = pair
    await client.write("last")
    await client.close()
    assert not await asyncio.to_thread(server.closed)
    await server.read()
    await until(server.closed)
    assert await asyncio.to_thread(server.closed)
    assert "(closed)" in await asyncio.to_thread(repr, server)


@pytest.mark.parametrize("ending", ["the wait ends", "cancelled", "the peer is given up"])
@pytest.mark.parametrize("written", [True, False])
async def test_a_close_says_so_if_it_could_not_deliver(
    ending, written, no_leaks, monkeypatch, caplog
):
    monkeypatch.setenv("AIOUCX_PEER_TIMEOUT", "0.3")
    monkeypatch.setattr(connection, "CLOSE_WAIT", 0.02 if ending == "the wait ends" else 10)
    accepted = asyncio.Queue()
    async with (
        listen("aioucx://127.0.0.1", accepted.put) as listener,
        Relay(*listener.get_host_port()) as relay,
    ):
        client = await connect(f"aioucx://127.0.0.1:{relay.port}")
        server = await accepted.get()
        await server.write("this acknowledges the handshake")
        await client.read()
        relay.partition()
        if written:
            await client.write("stranded")
        with suppress(TimeoutError):
            await asyncio.wait_for(client.close(), 0.02 if ending == "cancelled" else 10)
        assert (f"Messages to {client.peer_address} may be lost" in caplog.text) == written
        relay.heal()
        server.abort()


async def test_closing_after_the_peers_death_is_silent_if_it_had_everything(pair, caplog):
    client, server = pair
    await server.write("this acknowledges the handshake")
    await client.read()
    server._connection._endpoint.abort()
    await until(client.closed)
    await client.close()
    assert "Messages to" not in caplog.text


async def test_both_sides_may_close_with_large_messages_unread(pair):
    for comm in pair:
        await comm.write([to_serialize(noise(MIB)), to_serialize(noise(HUGE_FRAME))])
    async with asyncio.timeout(10):
        await asyncio.gather(*(comm.close() for comm in pair))


async def test_a_comm_counts_as_open_until_the_last_message_is_read(pair):
    client, server = pair
    await client.write("last")
    await client.close()
    assert not server.closed()
    assert await server.read() == "last"
    await until(server.closed)


async def test_abort_delivers_the_reply_written_before_it(pair):
    client, server = pair
    await server.write([to_serialize(noise(LARGE_FRAME))])
    server.abort()
    assert server.closed()
    assert np.array_equal(await client.read(), [noise(LARGE_FRAME)])
    with pytest.raises(CommClosedError):
        await client.read()


async def test_abort_gives_up_on_a_large_message_that_is_not_read(pair, monkeypatch):
    monkeypatch.setattr(connection, "ABORT_GRACE", 0.01)
    client, server = pair
    await client.write([to_serialize(noise(HUGE_FRAME))])
    client.abort()
    await until(client._connection._task.done)
    with pytest.raises(CommClosedError):
        await server.read()


async def test_abort_delivers_a_small_reply_however_long_the_path_is_cut(no_leaks, monkeypatch):
    monkeypatch.setattr(connection, "ABORT_GRACE", 0.01)
    async with relayed_pair() as (client, server, relay):
        relay.partition()
        await server.write("reply")
        server.abort()
        await asyncio.sleep(10 * connection.ABORT_GRACE)
        relay.heal()
        assert await client.read() == "reply"


@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_a_clean_end_and_a_lost_peer_look_alike(pair, ending, caplog):
    client, server = pair
    await server.write("last")
    await (endpoint := server._connection._endpoint).flush()
    await endpoint.close() if ending == "close" else endpoint.abort()
    assert await client.read() == "last"
    for call in client.read(), client.write("late"):
        with pytest.raises(CommClosedError):
            await call
    await client.close()
    assert "Messages to" not in caplog.text


@pytest.mark.parametrize("who", [0, 1], ids=["this end", "the peer"])
async def test_closing_wakes_a_read_and_fails_later_calls(pair, who):
    comm = pair[0]
    read = asyncio.create_task(comm.read())
    await asyncio.sleep(0)
    await pair[who].close()
    for call in read, comm.read(), comm.write("late"):
        with pytest.raises(CommClosedError):
            await call
    assert comm.closed()
    await comm.close()


async def test_a_cancelled_read_ends_the_comm(pair):
    client, server = pair
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.read(), 0.001)
    assert client.closed()
    await until(server.closed)


async def test_dropping_a_comm_closes_it(no_leaks):
    accepted = asyncio.Queue()
    async with listen("aioucx://127.0.0.1", accepted.put) as listener:
        await connect(listener.contact_address)
        server = await accepted.get()
        gc.collect()
        await until(server.closed)


async def test_a_frame_shorter_than_its_entry_is_refused(make_pair):
    ours, theirs = await make_pair()
    message = pack_frames([b"header", bytes(LARGE_FRAME)])
    if sending := start_sending(theirs, message._replace(large={1: b"short"})):
        await sending
    with pytest.raises(aioucx.DecodeError, match="frame 1 is shorter"):
        await recv_frames(ours)


@pytest.mark.parametrize("head", [b"", b"\2\0\0\0\0", b"\1\xff\xff\xff\xff", b"\1\0\0\0\0extra"])
async def test_a_peer_of_another_format_is_named(head, no_leaks):
    async def stranger(endpoint):
        await endpoint.send(head, 2**64 - 1)
        await endpoint.wait_closed()

    async with await aioucx.listen(stranger) as listener:
        with pytest.raises(CommClosedError, match="does not speak version 1"):
            await connect(f"aioucx://127.0.0.1:{listener.port}")


async def test_a_blocked_peer_on_another_loop_holds_up_no_close_and_loses_nothing(
    monkeypatch, no_leaks
):
    monkeypatch.setattr(connection, "CLOSE_WAIT", 0.01)
    blocked, closed = threading.Event(), threading.Event()

    async def peer(address):
        comm = await connect(address)
        await comm.write("ready")
        await comm.read()
        blocked.set()
        assert closed.wait(10)
        message = await comm.read()
        await comm.close()
        return message

    accepted = asyncio.Queue()
    async with listen("aioucx://127.0.0.1", accepted.put) as listener:
        thread = asyncio.create_task(asyncio.to_thread(asyncio.run, peer(listener.contact_address)))
        comm = await accepted.get()
        await comm.read()
        await comm.write("block")
        await until(blocked.is_set)
        await comm.write("farewell")
        await comm.close()
        closed.set()
        assert await thread == "farewell"


@pytest.mark.parametrize("size", [8, 5000, MIB])
async def test_a_message_arrives_while_its_writer_blocks_the_loop(no_leaks, size):
    arrived = threading.Event()

    async def peer(address):
        comm = await connect(address)
        assert len(await comm.read()) == size
        arrived.set()
        await comm.close()

    accepted = asyncio.Queue()
    async with listen("aioucx://127.0.0.1", accepted.put) as listener:
        thread = asyncio.create_task(asyncio.to_thread(asyncio.run, peer(listener.contact_address)))
        comm = await accepted.get()
        await comm.write(to_serialize(noise(size)))
        assert arrived.wait(10)
        await asyncio.gather(thread, comm.close())
