import pytest

import aioucx
from tests.aio.messages import payload
from tests.aio.waiting import until


@pytest.mark.parametrize("mode", ["credit", "window", "none"])
@pytest.mark.parametrize("size", [0, 1000, 60_000])
async def test_a_message_that_need_not_wait_is_sent_in_every_mode(make_pair, mode, size):
    client, server = await make_pair(flow_control=mode)
    await server.send(b"behind the first grant")
    await client.recv()
    buffer = bytearray(payload(size))
    assert client.try_send(buffer, 7)
    buffer.clear()
    message = await server.recv()
    assert (message.data, message.tag) == (payload(size), 7)


@pytest.mark.parametrize("size", [250_000, 1_000_000, 4_000_000])
async def test_trying_earns_the_credit_for_a_large_message(make_pair, size):
    client, server = await make_pair(rndv_thresh="inf")
    data = payload(size)
    for _ in range(3):
        await until(lambda: client.try_send(data))
    for _ in range(3):
        assert (await server.recv()).data == data
    await client.flush()
    assert server.probe() is None
    assert server.stats().unexpected_bytes == 0


async def test_a_rendezvous_is_never_sent(make_pair):
    client, server = await make_pair(rndv_thresh=1000)
    assert not client.try_send(bytes(1000))
    await client.flush()
    assert server.probe() is None


async def test_it_raises_once_the_peer_has_closed(pair):
    client, server = pair
    await server.close()
    await client.wait_closed()
    with pytest.raises(aioucx.EndpointClosedError):
        client.try_send(bytes(300_000))
