import asyncio
from itertools import cycle

import numpy as np
import pytest

import aioucx
from tests.aio.hardship import (
    SIZES,
    TIGHT_BUDGET,
    each_hardship,
    impatiently,
    round_trip,
)
from tests.aio.messages import cut_after, payload
from tests.aio.waiting import cancel, started

LARGE = 5_000_000


async def read_new(endpoint, size, exact=False):
    return await endpoint.stream_recv(size, exact=exact)


async def read_into(endpoint, size, exact=False):
    buffer = np.empty(size, np.uint8)
    return buffer[: await endpoint.stream_recv_into(buffer, exact=exact)].tobytes()


each_read = pytest.mark.parametrize("read", [read_new, read_into])


async def write(endpoint, *pieces):
    for piece in pieces:
        await endpoint.stream_send(piece)
    await endpoint.flush()


@each_read
async def test_a_short_read_takes_what_is_there_and_no_empty_send_ends_the_stream(pair, read):
    client, server = pair
    await write(client, b"", b"abcde")
    assert [await read(server, size) for size in (0, 2, 100)] == [b"", b"ab", b"cde"]


@each_read
async def test_an_exact_read_waits_for_all_of_it(pair, read):
    client, server = pair
    reading = await started(read(server, 5, exact=True))
    await write(client, b"abc")
    await round_trip(client, server)
    assert not reading.done()
    await write(client, b"def")
    assert await reading == b"abcde"
    assert await read(server, 5) == b"f"


@each_read
async def test_at_the_end_an_exact_read_raises_and_leaves_the_rest(pair, read):
    client, server = pair
    await client.stream_send(b"abc")
    await client.close()
    with pytest.raises(aioucx.EndpointClosedError):
        await read(server, 4, exact=True)
    assert [await read(server, 4) for _ in range(3)] == [b"abc", b"", b""]


@each_read
async def test_an_abort_is_not_a_clean_end(pair, read):
    client, server = pair
    await write(client, b"abc")
    client.abort()
    await server.wait_closed()
    assert await read(server, 4) == b"abc"
    with pytest.raises(aioucx.PeerLostError):
        await read(server, 4)


async def test_the_stream_and_tagged_messages_do_not_mix(pair):
    client, server = pair
    await client.stream_send(b"one ")
    await client.send(b"tagged")
    await client.stream_send(b"two")
    assert (await server.worker.recv()).data == b"tagged"
    assert await server.stream_recv(7, exact=True) == b"one two"


async def test_reads_side_by_side_are_served_whole_and_in_order(pair):
    client, server = pair
    reads = asyncio.gather(*(server.stream_recv(3, exact=True) for _ in range(3)))
    for byte in b"abcdefghi":
        await write(client, bytes([byte]))
    assert await reads == [b"abc", b"def", b"ghi"]


@each_read
@each_hardship
async def test_the_bytes_are_the_same_however_they_are_cut(make_relayed_pair, hardship, read):
    pieces = [payload(size, at) for at, size in enumerate(SIZES * 2)]
    expected, received = b"".join(pieces), bytearray()
    cuts = cycle([(1, False), (100_000, True), (777, True), (500_000, False)])
    async with hardship(make_relayed_pair) as (client, server):
        writing = await started(write(client, *pieces))
        while left := len(expected) - len(received):
            size, exact = next(cuts)
            received += await read(server, min(size, left), exact)
        await writing
    assert received == expected


async def test_an_exact_read_may_be_larger_than_the_budget(make_pair):
    client, server = await make_pair(recv_budget=TIGHT_BUDGET)
    writing = await started(write(client, *[payload(1000)] * 500))
    assert await server.stream_recv(500_000, exact=True) == payload(1000) * 500
    await writing


async def test_a_send_beyond_max_message_size_ends_the_stream_without_a_gap(make_pair):
    client, server = await make_pair(max_message_size=LARGE - 1)
    writing = await started(write(client, bytes(LARGE), b"after"))
    for _ in range(2):
        with pytest.raises(aioucx.TruncatedError):
            await server.stream_recv(1)
    await writing


@each_read
async def test_cancelled_exact_reads_lose_nothing_and_finish(pair, read):
    client, server = pair
    pieces = [b"small", payload(4 * LARGE), payload(70_000), b"end"]
    expected = b"".join(pieces)
    writing = await started(write(client, *pieces))
    assert await impatiently(lambda: read(server, len(expected), exact=True)) == expected
    await writing


async def test_a_cancelled_read_leaves_its_buffer_alone(pair):
    client, server = pair
    await write(client, b"abc")
    buffer = bytearray(6)
    assert await cancel(await started(server.stream_recv_into(buffer, exact=True)))
    buffer[:] = b"mine!!"
    await write(client, b"def")
    assert await server.stream_recv(6, exact=True) == b"abcdef"
    assert buffer == b"mine!!"


@each_read
async def test_a_send_cancelled_half_way_adds_nothing(make_relayed_pair, read):
    client, server, relay = await make_relayed_pair()
    reading = await started(read(server, LARGE))
    sending = await started(client.stream_send(bytes(LARGE)))
    await cut_after(relay, LARGE // 10)
    assert await cancel(sending)
    relay.drop_if = None
    await client.stream_send(b"next")
    assert await reading == b"next"


@each_read
@pytest.mark.parametrize("pending", [False, True])
async def test_a_reset_discards_bytes_that_were_half_read(pair, read, pending):
    client, server = pair
    await write(client, b"old bytes")
    assert await read(server, 1) == b"o"
    reading = read(server, 100, exact=True)
    if pending:
        reading = await started(reading)
    await client.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await reading
    await write(client, b"new")
    assert await read(server, 100) == b"new"
