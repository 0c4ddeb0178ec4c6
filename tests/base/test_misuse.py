"""A call that makes no sense raises, and never passes for a success or a clean end."""

import pytest

import aioucx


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
