import asyncio
import pickle

import pytest

import aioucx
from tests.aio.hardship import (
    SIZES,
    each_hardship,
    impatiently,
)
from tests.aio.messages import payload
from tests.aio.waiting import cancel, started, until

LARGE = {"blob": payload(5_000_000)}


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        2**64 - 1,
        1.5,
        "naïve ☃",
        b"\0\xff",
        [1, [2, {}]],
        {"text": 1, 2: None, b"bytes": [3.0]},
    ],
    ids=repr,
)
async def test_a_value_arrives_equal_and_of_its_type(pair, value):
    client, server = pair
    await client.send_obj(value)
    received = await server.recv_obj()
    assert (received, type(received)) == (value, type(value))


async def test_objects_are_tagged_messages_in_plain_msgpack(pair):
    client, server = pair
    await client.send_obj({"a": 1}, tag=0x01)
    await client.send_obj((1, 2), tag=0x12)
    assert await server.recv_obj(0x10, mask=0xF0) == [1, 2]
    assert (await server.recv(0x01)).data == b"\x81\xa1a\x01"


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        (range(1), TypeError, "range"),
        ([object()], TypeError, "object"),
        (2**64, ValueError, "msgpack"),
    ],
)
async def test_a_value_that_msgpack_cannot_hold_sends_nothing(pair, value, error, cause):
    client, server = pair
    with pytest.raises(error, match=cause):
        await client.send_obj(value)
    await client.send_obj("next")
    assert await server.recv_obj() == "next"


BAD_PAYLOADS = {
    "empty": b"",
    "reserved byte": b"\xc1",
    "cut short": b"\x92\x01",
    "two values": b"\x01\x02",
    "not UTF-8": b"\xa1\xff",
    "a length that is only claimed": b"\xdd\xff\xff\xff\xff",
    "nested too deep": b"\x91" * 10_000 + b"\x01",
    "a bad timestamp": b"\xd4\xff\x00",
    "a pickle": pickle.dumps([1]),
}


@pytest.mark.parametrize("name", BAD_PAYLOADS)
async def test_a_bad_payload_is_consumed_and_the_endpoint_lives(pair, name):
    client, server = pair
    await client.send(BAD_PAYLOADS[name], tag=3)
    await client.send_obj("next")
    with pytest.raises(aioucx.DecodeError, match=rf"tag 3 from 127\.0\.0\.1:{client.worker.port}"):
        await server.recv_obj()
    assert await server.recv_obj() == "next"


async def test_max_size_bounds_the_encoded_value(pair):
    client, server = pair
    await client.send_obj("x" * 100)
    with pytest.raises(aioucx.TruncatedError):
        await server.recv_obj(max_size=100)


@each_hardship
@pytest.mark.costly
async def test_values_of_every_size_arrive_in_order(make_relayed_pair, hardship):
    values = [{"size": size, "data": payload(size)} for size in SIZES * 2]
    async with hardship(make_relayed_pair) as (client, server):
        sending = asyncio.gather(*map(client.send_obj, values))
        assert [await server.recv_obj() for _ in values] == values
        await sending


async def test_cancelled_receives_lose_no_value_and_a_cancelled_send_leaves_none(pair):
    client, server = pair
    assert await cancel(await started(client.send_obj([LARGE])))
    sending = await started(client.send_obj(LARGE))
    assert await impatiently(server.recv_obj) == LARGE
    await sending


async def test_a_reset_discards_unread_values(pair):
    client, server = pair
    await client.send_obj("old")
    await until(server.probe)
    await client.reset()
    await client.send_obj("new")
    with pytest.raises(aioucx.EndpointResetError):
        await server.recv_obj()
    assert await server.recv_obj() == "new"


async def test_a_tuple_arrives_as_a_key(pair):
    client, server = pair
    await client.send_obj(value := {(0, 1): 2, "inner": [{((1, 2), "a"): [3]}]})
    assert await server.recv_obj() == value
