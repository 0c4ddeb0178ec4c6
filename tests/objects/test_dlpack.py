"""Tensors as buffers."""

import asyncio
import weakref

import numpy as np
import pytest

from aioucx.objects.buffers import readable, writable
from tests.objects.tensors import Tensor


class OldTensor(Tensor):
    """From before version 1 of DLPack."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class GpuTensor(Tensor):
    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 1, 2), (300, 1000)], ids=str)
async def test_a_tensor_is_sent_and_received_in_place(pair, kind, shape):
    client, server = pair
    source, target = np.asarray(np.random.default_rng(0).random(shape)), np.zeros(shape)
    await asyncio.gather(client.send(kind(source)), server.recv_into(kind(target)))
    assert np.array_equal(source, target)


def test_a_view_shares_a_tensor_s_memory_and_keeps_it_until_it_is_released():
    array = np.arange(8, dtype="u1")
    view, alive = readable(Tensor(array[2:5])), weakref.ref(array)
    array[2] = 9
    del array
    assert bytes(view) == b"\x09\x03\x04" and alive() is not None
    view.release()
    assert alive() is None


@pytest.mark.parametrize(
    ("tensor", "error", "cause"),
    [
        (GpuTensor(np.ones(2)), TypeError, "copy it to the CPU"),
        (Tensor(np.array(["text"])), TypeError, "cannot share its memory: DLPack"),
        (Tensor(np.frombuffer(b"abc", "u1")), TypeError, "read-only|readonly"),
        (Tensor(np.ones(4)[::2]), ValueError, "contiguous"),
        (Tensor(np.ones((2, 3)).T), ValueError, "contiguous"),
    ],
)
def test_an_unfit_tensor_is_refused_with_the_reason(tensor, error, cause):
    with pytest.raises(error, match=cause):
        writable(tensor)
