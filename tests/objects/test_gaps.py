"""No byte outside a value's own fields leaves the process, whichever call sends it."""

import asyncio
import ctypes
import subprocess
import sys

import numpy as np
import pytest

import aioucx.integrations.ucxx as ucxx
from aioucx import sync
from aioucx.objects import decode, encode

SECRET = 0xEE
X87 = np.finfo(np.longdouble).nmant == 63
USER = np.dtype([("id", "i8"), ("password", "S8"), ("name", "S3"), ("pin", "i2")])
PADDED = np.dtype([("a", "i1"), ("b", "i8")], align=True)


def record(names, formats, offsets, itemsize):
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize})


DTYPES = {
    "some fields": USER[["id", "name"]],
    "fields out of order": USER[["name", "id"]],
    "padding": PADDED,
    "nested": np.dtype([("n", "i2"), ("inner", PADDED)]),
    "subarray": np.dtype([("many", PADDED, (2, 3))]),
    "overlapping": record(["a", "b"], ["i4", "i2"], [4, 4], 12),
    "a field in another's padding": record(["a", "b"], [PADDED, "i2"], [0, 2], 20),
    "dates": record(["day"], ["M8[D]"], [8], 24),
}
if X87:
    DTYPES |= {name: np.dtype(name) for name in ("g", "G", ">g", ">G", "i1,2g")}

each_dtype = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)


def among_secrets(dtype, count=6):
    """Items whose every value is 1, and whose every other byte is `SECRET`."""
    raw = np.full(count * dtype.itemsize, SECRET, np.uint8)
    fill(raw.view(dtype))
    assert SECRET in raw
    return raw.view(dtype)


def fill(array):
    if array.dtype.names:
        for name in array.dtype.names:
            fill(array[name])
    elif array.dtype.char == "G":
        fill(array.real)
        fill(array.imag)
    elif array.dtype.char == "g":
        size = array.itemsize
        one = np.longdouble(1).tobytes()[:10].ljust(size, bytes([SECRET]))
        array.view(f"V{size}")[...] = np.void(one if array.dtype.isnative else one[::-1])
    else:
        array[...] = 1


def without_secrets(array):
    return array.view(f"V{array.itemsize}").tobytes().replace(bytes([SECRET]), b"\0")


@each_dtype
@pytest.mark.parametrize("count", [6, 6000])
def test_an_object_carries_its_fields_and_nothing_else(dtype, count):
    array = among_secrets(dtype, count)
    before = array.tobytes()
    for value in array, array[::2], array.reshape(2, -1).T, array[1], array[1, ...]:
        data = bytearray().join(encode(value))
        assert bytes([SECRET]) * 2 not in data
        assert decode(data).dtype == value.dtype
        assert np.array_equal(decode(data), value)
    assert array.tobytes() == before


@each_dtype
async def test_every_call_for_buffers_sends_zeros_in_the_gaps(pair, dtype):
    client, server = pair
    array = among_secrets(dtype)
    expected = without_secrets(array)

    async def try_send(data):
        assert client.try_send(data)

    for send in client.send, client.send_sync, try_send, lambda a: client.send_vectored([a]):
        _, message = await asyncio.gather(send(array), server.recv())
        assert message.data == expected
    await client.stream_send(array)
    assert await server.stream_recv(array.nbytes, exact=True) == expected
    with server.worker.map_memory(memory := bytearray(array.nbytes), write=True) as region:
        await client.put(array, region.key)
    assert memory == expected
    arrived = asyncio.Queue()

    async def handle(message):
        arrived.put_nowait((message.header, await message.fetch()))

    server.worker.set_am_handler(1, handle)
    await client.send_am(1, array, header=array)
    assert await arrived.get() == (expected, expected)


async def test_a_record_scalar_and_a_memoryview_are_cleared_too(pair):
    client, server = pair
    array = among_secrets(DTYPES["some fields"])
    for data, items in (array[1], array[1:2]), (array.data[2:], array[2:]):
        await client.send(data)
        assert (await server.recv()).data == without_secrets(items)


def test_the_blocking_api_sends_zeros_in_the_gaps():
    array = among_secrets(DTYPES["some fields"])
    with sync.Worker("127.0.0.1") as worker:
        listener = worker.listen()
        client, server = worker.connect("127.0.0.1", listener.port), listener.accept()
        client.send(array)
        client.isend(array).result()
        assert server.recv().data == server.recv().data == without_secrets(array)


@pytest.mark.parametrize(("name", "order"), [("some fields", "C"), ("padding", "F")])
async def test_the_ucxx_layer_sends_zeros_in_the_gaps(monkeypatch, cleanup, name, order):
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    cleanup.callback(ucxx.reset)
    accepted = asyncio.Queue()
    listener = ucxx.create_listener(accepted.put_nowait)
    client, server = await ucxx.create_endpoint("127.0.0.1", listener.port), await accepted.get()
    cleanup.push_async_callback(client.close)
    cleanup.push_async_callback(server.close)
    array = among_secrets(DTYPES[name])
    matrix = array.reshape((2, 3), order=order)
    await client.send_obj(matrix)
    await client.am_send(matrix)
    await client.send_multi([matrix])
    arrived = [await server.recv_obj(), await server.am_recv(), *await server.recv_multi()]
    assert list(map(bytes, arrived)) == [without_secrets(array)] * 3


async def test_a_view_of_some_fields_is_neither_received_into_nor_mapped(pair):
    client, server = pair
    users = np.ones(2, USER)
    view = users[["id", "name"]]
    await client.send(view)
    for buffer in view, view.data, view[:1]:
        with pytest.raises(ValueError, match="other fields"):
            await server.recv_into(buffer)
    with pytest.raises(ValueError, match="other fields"):
        server.worker.map_memory(view, write=False)
    await server.recv_into(own := np.zeros(view.shape, view.dtype))
    assert np.array_equal(own, view) and np.array_equal(users, np.ones(2, USER))


async def test_padded_records_are_received_and_mapped_in_place(pair):
    client, server = pair
    mapped, copy = np.zeros(4, PADDED), np.zeros(6, PADDED)
    with server.worker.map_memory(mapped, write=False) as region:
        mapped["b"] = 7
        await client.get(copy[2:], region.key)
    assert copy["b"].tolist() == [0, 0, 7, 7, 7, 7]


class Base(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int8), ("b", ctypes.c_int32))


class Either(ctypes.Union):
    _fields_ = (("a", ctypes.c_int8 * 3), ("b", ctypes.c_int16))


class Derived(Base):
    _fields_ = (("c", Base * 2), ("d", Either))


@pytest.mark.parametrize(
    ("kind", "own"),
    [(Base * 2, "10001111" * 2), (Either, "1110"), (Derived, "10001111" * 3 + "1110")],
)
async def test_the_padding_of_a_ctypes_structure_is_cleared(pair, kind, own):
    client, server = pair
    await client.send(kind.from_buffer(bytearray([1] * len(own))))
    assert list((await server.recv()).data) == list(map(int, own))


def test_a_ctypes_structure_is_cleared_without_numpy():
    program = """
import ctypes, sys
from aioucx.objects.buffers import readable
class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int8), ("b", ctypes.c_int16))
print(readable((Pair * 2).from_buffer_copy(bytes(range(1, 9)))).hex(), "numpy" in sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said == "0100030405000708 False\n"
