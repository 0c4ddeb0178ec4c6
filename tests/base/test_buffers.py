"""What can be sent from and received into, and when it belongs to the caller again."""

import array
import asyncio
import mmap

import numpy as np
import pytest

import aioucx
from tests.aio.messages import (
    LARGE,
    THRESHOLD,
    assert_works,
    cut_after,
    each_size,
    payload,
    transfer,
)
from tests.aio.waiting import started

MATRIX = np.arange(12, dtype=np.float64).reshape(3, 4)
BUFFERS = {
    "matrix": MATRIX,
    "big-endian": MATRIX.astype(">i4"),
    "records": np.ones(3, dtype=[("Offset", "u1"), ("z", "c16")]),
    "scalar": np.array(1.5),
    "empty": np.empty((0, 3)),
    "array": array.array("H", [1, 2, 3]),
    "slice": memoryview(b"abcdef")[2:5],
}

each_protocol = pytest.mark.parametrize("threshold", ["inf", 0], ids=["eager", "rendezvous"])


@each_protocol
async def test_any_contiguous_buffer_arrives_as_its_bytes(make_pair, threshold):
    client, server = await make_pair(rndv_thresh=threshold)
    for name, buffer in BUFFERS.items():
        data = await transfer(client, server, buffer)
        assert (type(data), data) == (bytearray, buffer.tobytes()), name


@each_protocol
async def test_a_matrix_can_be_received_in_place(make_pair, threshold):
    client, server = await make_pair(rndv_thresh=threshold)
    target = np.zeros_like(MATRIX)
    await asyncio.gather(client.send(MATRIX), server.recv_into(target))
    assert (target == MATRIX).all()


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (np.arange(8)[::2], ValueError, "contiguous"),
        (np.asfortranarray(MATRIX), ValueError, "Fortran"),
        (np.array([None]), TypeError, "Python objects"),
        (np.zeros(1, dtype=[("n", "i8"), ("o", "O")]), TypeError, "Python objects"),
        ("text", TypeError, "bytes-like object, not str"),
        (5, TypeError, "bytes-like object, not int"),
    ],
)
async def test_an_unfit_buffer_is_refused_and_no_message_moves(pair, data, error, cause):
    client, server = pair
    with pytest.raises(error, match=cause):
        await client.send(data)
    await client.send(b"kept", 1)
    await client.flush()
    for source in server, server.worker:
        with pytest.raises(error, match=cause):
            await source.recv_into(data, 2)
    assert (await server.recv()).data == b"kept"


async def test_receiving_into_bytes_is_refused_and_consumes_nothing(pair):
    client, server = pair
    await client.send(b"kept")
    await client.flush()
    with pytest.raises(TypeError, match=r"writable.*bytes"):
        await server.recv_into(bytes(10))
    assert (await server.recv()).data == b"kept"


@pytest.mark.parametrize(
    ("tag", "error"), [(-1, ValueError), (2**64, ValueError), ("7", TypeError), (7.5, TypeError)]
)
async def test_a_bad_tag_or_mask_is_refused_by_name(pair, tag, error):
    client, server = pair
    for call in client.send(b"x", tag), server.recv(tag), server.worker.recv(tag):
        with pytest.raises(error, match="tag"):
            await call
    with pytest.raises(error, match="mask"):
        await server.recv(1, mask=tag)
    await assert_works(client, server)


@pytest.mark.parametrize("max_size", [-1, 1.5, "plenty"])
async def test_a_bad_max_size_is_refused_by_name(pair, max_size):
    with pytest.raises((TypeError, ValueError), match="max_size"):
        await pair[0].recv(max_size=max_size)


@each_protocol
async def test_a_short_message_fills_the_start_of_the_buffer(make_pair, threshold):
    client, server = await make_pair(rndv_thresh=threshold)
    buffer = bytearray(b"." * 80)
    _, message = await asyncio.gather(client.send(b"0123456789"), server.recv_into(buffer))
    assert (type(message.data), message.data) == (memoryview, b"0123456789")
    assert message.data.obj is buffer
    assert buffer == b"0123456789" + b"." * 70


@each_protocol
@pytest.mark.parametrize("size", [80, 200_000])
@pytest.mark.parametrize("limited_by", ["buffer", "max_size", "max_message_size"])
async def test_a_message_that_does_not_fit_is_consumed(make_pair, threshold, size, limited_by):
    limit = {"max_message_size": 10} if limited_by == "max_message_size" else {}
    client, server = await make_pair(rndv_thresh=threshold, **limit)
    send = await started(client.send(bytes(size), tag=3))
    with pytest.raises(aioucx.TruncatedError, match=f"{size} bytes.*10 bytes") as caught:
        if limited_by == "buffer":
            await server.recv_into(bytearray(10))
        else:
            await server.recv(max_size=None if limit else "10")
    assert (caught.value.size, caught.value.limit, caught.value.tag) == (size, 10, 3)
    await send
    await assert_works(client, server)
    assert server.worker.stats().unexpected_bytes == 0


@each_size
async def test_a_buffer_may_be_reused_once_send_returns(make_relayed_pair, size):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    relay.configure(loss="20%")
    for seed in range(3):
        buffer, receive = bytearray(payload(size, seed)), await started(server.recv())
        await client.send(buffer)
        buffer[:] = bytes(size)
        buffer.clear()  # which raises if a view of it is left
        assert (await receive).data == payload(size, seed)


@pytest.mark.parametrize("ending", ["cancel", "reset", "abort"])
async def test_a_failed_transfer_lets_go_of_both_buffers(make_relayed_pair, ending):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    source, target = mmap.mmap(-1, LARGE), mmap.mmap(-1, LARGE)

    async def use(buffer, operation):
        with buffer:  # closing raises BufferError if a view is left, even in a traceback
            await operation(buffer)

    tasks = [await started(use(source, client.send)), await started(use(target, server.recv_into))]
    await cut_after(relay, LARGE // 2)
    if ending == "cancel":  # with the path still cut, or a thread may finish the transfer first
        for task in tasks:
            task.cancel()
    elif ending == "reset":
        relay.drop_if = None
        await client.reset()
    else:
        relay.drop_if = None
        client.abort()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        assert isinstance(outcome, asyncio.CancelledError | aioucx.Error)
