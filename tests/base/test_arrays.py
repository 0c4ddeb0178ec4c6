"""NumPy arrays from one endpoint to another. `tests/objects` has the encoding's cases."""

import asyncio

import numpy as np
import pytest

import aioucx
from aioucx import objects
from tests.aio.hardship import SIZES, each_hardship, each_protocol, impatiently
from tests.aio.messages import payload
from tests.aio.waiting import cancel, started


def assert_arrived(arrays, sent):
    for array, original in zip(arrays, sent, strict=True):
        np.testing.assert_array_equal(array, original, strict=True)
        assert array.flags.writeable and array.flags.aligned


def assortment(size):
    """An odd number of bytes comes first, so that the others need aligning."""
    grid = np.arange(size // 32 * 2, dtype=">f8").reshape(-1, 2)
    return [np.frombuffer(payload(size // 4 | 1), np.uint8), grid.T, grid[::-2].astype("c8")[:, 1]]


@each_hardship
@pytest.mark.costly
async def test_arrays_of_every_size_arrive_in_order(make_relayed_pair, hardship):
    values = [assortment(size) for size in SIZES * 2]
    async with hardship(make_relayed_pair) as (client, server):
        sending = asyncio.gather(*map(client.send_obj, values))
        for value in values:
            assert_arrived(await server.recv_obj(), value)
        await sending


@each_protocol
async def test_an_array_may_be_changed_and_resized_once_its_send_returns(pair, size):
    client, server = pair
    array = np.ones(size, np.uint8)
    receiving = await started(server.recv_obj())
    await client.send_obj([array])
    array[:] = 0
    array.resize(1)  # which raises if anything still holds it
    assert_arrived(await receiving, [np.ones(size, np.uint8)])


async def test_cancelling_loses_no_array_and_lets_go_of_an_unsent_one(pair):
    client, server = pair
    unsent, value = np.ones(5_000_000, np.uint8), assortment(5_000_000)
    assert await cancel(await started(client.send_obj(unsent)))
    unsent.resize(1)
    sending = await started(client.send_obj(value))
    assert_arrived(await impatiently(server.recv_obj), value)
    await sending


async def test_a_workers_message_gives_its_tag_its_sender_and_views_of_its_bytes(pair):
    client, server = pair
    await client.send_obj({"rows": np.eye(3)}, tag=7)
    message = await server.worker.recv()
    rows = message.obj()["rows"]
    assert (message.tag, message.endpoint) == (7, server)
    assert_arrived([rows], [np.eye(3)])
    assert np.shares_memory(rows, np.frombuffer(message.data, np.uint8))


async def test_an_array_outlives_the_reuse_of_a_receives_buffer(pair):
    client, server = pair
    await client.send_obj([np.eye(3)])
    arrays = (await server.recv_into(buffer := bytearray(1000))).obj()
    buffer[:] = bytes(1000)
    assert_arrived(arrays, [np.eye(3)])


async def test_an_array_that_lacks_bytes_is_a_decode_error_and_the_next_arrives(pair):
    client, server = pair
    await client.send(b"".join(objects.encode(np.eye(3)))[:-1])
    await client.send_obj([np.eye(3)])
    with pytest.raises(aioucx.DecodeError, match="needs more than"):
        await server.recv_obj()
    assert_arrived(await server.recv_obj(), [np.eye(3)])
