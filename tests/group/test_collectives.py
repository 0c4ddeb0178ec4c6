"""Every collective gives the right result, for any number of ranks, root and size."""

import array
import asyncio
import logging
import tracemalloc
from datetime import date

import numpy as np
import pytest

from aioucx.group import algorithms
from tests.certificates import key_file
from tests.group.ranks import on_each
from tests.objects.tensors import Tensor

FUNCTIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}

each_size = pytest.mark.parametrize(
    ("api", "size"),
    [("asyncio", size) for size in range(1, 10)]
    + [
        pytest.param("blocking", size, marks=[] if size == 3 else pytest.mark.slow)
        for size in range(1, 10)
    ],
)


@pytest.fixture
def small_limits(monkeypatch):
    """Kilobytes then take the way of large values, in more chunks than may be under way."""
    monkeypatch.setattr(algorithms, "FAN_OUT", 2)
    monkeypatch.setattr(algorithms, "INLINE_BYTES", 1024)
    monkeypatch.setattr(algorithms, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(algorithms, "CHUNKS_UNDER_WAY", 2)


def random_arrays(size, shape, dtype):
    rng = np.random.default_rng(0)
    return [(rng.uniform(-3, 3, shape)).astype(dtype) for _ in range(size)]


async def assert_reduces(groups, arrays, op="sum", wrap=lambda array: array):
    expected = FUNCTIONS[op].reduce(arrays, dtype=arrays[0].dtype.type)
    await on_each(groups, lambda group: group.allreduce(wrap(arrays[group.rank]), op))
    if arrays[0].dtype.kind in "fc":
        rounding = 100 * np.finfo(arrays[0].dtype).eps
        np.testing.assert_allclose(arrays[0], expected, rtol=rounding, atol=rounding)
    else:
        np.testing.assert_array_equal(arrays[0], expected)
    assert all(np.array_equal(each, arrays[0]) for each in arrays)


@each_size
@pytest.mark.usefixtures("small_limits")
async def test_allreduce_agrees_with_numpy_and_is_the_same_everywhere(make_group, size):
    groups = await make_group(size)
    for length, op in (0, "sum"), (1, "sum"), (7, "prod"), (33, "min"), (301, "max"), (2001, "sum"):
        for dtype in "f4", "i8":
            await assert_reduces(groups, random_arrays(size, length, dtype), op)


@each_size
@pytest.mark.usefixtures("small_limits")
async def test_objects_reach_the_right_ranks_from_every_root(make_group, size):
    groups, ranks = await make_group(size), range(size)

    async def use_every_collective(group, length):
        def value(source, target=0):
            """Odd ranks have only small ones."""
            return [source, target, (bytes(range(source, 251)) * 30)[: 1 if source % 2 else length]]

        own = group.rank
        for root in ranks:
            mine = own == root
            whole = [root, value(0)]
            assert await group.broadcast(whole if mine else object(), root) == whole
            gathered = [value(rank) for rank in ranks] if mine else None
            assert await group.gather(value(own), root) == gathered
            parts = [value(rank, root) for rank in ranks] if mine else None
            assert await group.scatter(parts, root) == value(own, root)
        assert await group.allgather(value(own)) == [value(rank) for rank in ranks]
        arrived = await group.alltoall([value(own, rank) for rank in ranks])
        assert arrived == [value(rank, own) for rank in ranks]

    for length in 0, 7001:
        await on_each(groups, lambda group, length=length: use_every_collective(group, length))


@pytest.mark.parametrize("length", [5, 3001])
@pytest.mark.usefixtures("small_limits")
async def test_allreduce_takes_every_dtype_of_numbers(make_group, length):
    groups = await make_group(3)
    for dtype in "?", "i1", ">i2", "f2", ">f4", "f8", "g", "c8":
        for op in "sum", "max":
            await assert_reduces(groups, random_arrays(3, length, dtype), op)


@pytest.mark.parametrize("wrap", [np.asarray, Tensor])
@pytest.mark.usefixtures("small_limits")
async def test_ranks_may_have_their_arrays_in_different_layouts(make_group, wrap):
    groups = await make_group(3)
    for rows in 2, 100:
        first, second, third = random_arrays(3, (rows, 6), "f8")
        wide = np.repeat(third, 2, axis=1)
        await assert_reduces(groups, [first, np.asfortranarray(second), wide[:, ::2]], wrap=wrap)
        assert np.array_equal(wide[:, 1::2], third)


async def test_allreduce_returns_the_buffer_that_it_was_given(make_group):
    groups = await make_group(2)
    buffers = [array.array("i", [1, 2]), array.array("i", [10, 20])]
    returned = await on_each(groups, lambda group: group.allreduce(buffers[group.rank], " MAX"))
    assert returned[0] is buffers[0] and buffers[0].tolist() == [10, 20]


@pytest.mark.filterwarnings("error")
async def test_an_overflow_is_no_rank_s_warning(make_group):
    groups = await make_group(2)
    for length in 1, 100_000:
        arrays = np.full((2, length), 60_000, "f2")
        await on_each(groups, lambda group, arrays=arrays: group.allreduce(arrays[group.rank]))
        assert np.isinf(arrays).all()


async def test_a_large_allreduce_needs_less_than_one_more_copy(make_group):
    groups = await make_group(3)
    arrays = [np.full(3_000_001, rank + 1.0) for rank in range(3)]
    tracemalloc.start()
    try:
        await on_each(groups, lambda group: group.allreduce(arrays[group.rank]))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert all((each == 6).all() for each in arrays)
    assert peak < 3 * arrays[0].nbytes


async def test_large_arrays_arrive_writable_within_a_small_budget_and_with_tls(make_group):
    groups = await make_group(3, recv_budget="256k", key_file=key_file())
    sent = np.arange(400_001.0)
    arrived = await on_each(groups, lambda group: group.broadcast(sent, 1))
    for collective in "allgather", "gather":
        results = await on_each(groups, lambda group, name=collective: getattr(group, name)(sent))
        arrived += results[0]
    for each in arrived:
        assert np.array_equal(each, sent) and each.flags.writeable
        assert not np.shares_memory(each, sent)
    await assert_reduces(groups, arrived[:3])


async def test_the_root_gets_its_value_as_the_others_do(make_group):
    value = (1, {date(2026, 1, 2)})
    results = await on_each(await make_group(2), lambda group: group.broadcast(value))
    assert results == [list(value)] * 2


async def test_no_rank_leaves_a_barrier_before_the_last_has_entered(make_group):
    *early, last = await make_group(5)
    waiting = [asyncio.create_task(group.barrier()) for group in early]
    done, _ = await asyncio.wait(waiting, timeout=0.1)
    assert not done
    await asyncio.gather(last.barrier(), *waiting)


@pytest.mark.parametrize("api", ["asyncio"])
async def test_collectives_that_are_called_together_run_in_order(make_group):
    def three(group):
        return asyncio.gather(*(group.allgather([step, group.rank]) for step in range(3)))

    expected = [[[step, 0], [step, 1]] for step in range(3)]
    assert await on_each(await make_group(2), three) == [expected] * 2


async def test_a_healthy_group_logs_no_warning(make_group, caplog):
    async def work(group):
        async with group:
            await group.allreduce(np.ones(100_000))
            await group.gather(1)

    with caplog.at_level(logging.WARNING, "aioucx"):
        await on_each(await make_group(4), work)
    assert not caplog.text
