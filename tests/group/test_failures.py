"""A rank that fails is named, and leaves none hanging or with wrong data."""

import asyncio
import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from aioucx import Config, DecodeError, PeerLostError, objects
from aioucx.objects import registry
from tests.group.ranks import on_each, outcomes

VICTIM = Path(__file__).parent / "programs/victim.py"
LARGE = 500_000
CALLS = {
    "barrier": lambda group: group.barrier(),
    "broadcast": lambda group: group.broadcast(bytes(LARGE)),
    "allreduce": lambda group: group.allreduce(np.ones(LARGE)),
    "recv": lambda group: group.recv(),
}


def assert_all_name(errors, text):
    for error in errors:
        assert isinstance(error, PeerLostError) and text in str(error), errors


async def fail(group, error):
    with contextlib.suppress(type(error)):
        async with group:
            raise error


@pytest.fixture
async def survivors_and_victim(join, address, cleanup):
    async def start(**settings):
        victim = subprocess.Popen([sys.executable, VICTIM, "{}:{}".format(*address)])
        cleanup.enter_context(victim)
        cleanup.callback(victim.kill)
        options = {"size": 4, "address": address, "config": Config(keepalive="50ms", **settings)}
        groups = await asyncio.gather(*(join(rank=rank, **options) for rank in range(3)))
        await on_each(groups, CALLS["barrier"])
        await groups[0].recv()
        return groups, victim

    return start


@pytest.mark.parametrize("call", ["allreduce", "recv"])
async def test_a_rank_that_raises_is_named_with_the_type_but_not_the_text(make_group, call):
    *others, last = await make_group(4)
    waiting = asyncio.create_task(outcomes(others, CALLS[call]))
    await fail(last, KeyError("private"))
    assert_all_name(errors := await waiting, "rank 3 failed: KeyError")
    assert "private" not in str(errors)
    assert_all_name(await outcomes(others, CALLS["barrier"]), "rank 3")


@pytest.mark.parametrize("ending", [SystemExit(0), None])
async def test_a_rank_that_leaves_while_it_is_needed_is_named(make_group, ending):
    first, *others = await make_group(4)
    waiting = asyncio.create_task(outcomes(others, CALLS["allreduce"]))
    await (fail(first, ending) if ending else first.close())
    assert_all_name(await waiting, "rank 0 has left")


async def test_a_killed_rank_is_named_and_not_those_that_leave_because_of_it(survivors_and_victim):
    groups, victim = await survivors_and_victim()
    victim.kill()

    async def work(group):
        async with group:
            await [group[3].recv, group.recv, group.barrier][group.rank]()

    own_endpoint, *errors = await outcomes(groups, work)
    assert_all_name(errors, "rank 3 was lost")
    assert_all_name([own_endpoint], "rank 3 at 127.0.0.1")


async def test_the_endpoints_of_a_failed_rank_deliver_and_then_give_the_cause(make_group):
    first, second, third = await make_group(3)
    await third[1].send(b"last words")
    await fail(third, KeyError())
    assert (await second[2].recv()).data == b"last words"
    with pytest.raises(PeerLostError, match="rank 2 failed: KeyError"):
        async with second:
            await second[2].recv()
    with pytest.raises(PeerLostError, match="rank 2 failed: KeyError"):
        await first[1].recv()


@pytest.mark.parametrize("api", ["asyncio", pytest.param("blocking", marks=pytest.mark.slow)])
async def test_a_frozen_rank_is_named_after_peer_timeout(survivors_and_victim):
    groups, victim = await survivors_and_victim(peer_timeout=1.5)
    victim.send_signal(signal.SIGSTOP)
    assert_all_name(await outcomes(groups, CALLS["allreduce"]), "rank 3 was lost")


@pytest.mark.parametrize("api", ["blocking"])
async def test_a_rank_that_is_late_keeps_nobody_from_hearing_of_a_loss(survivors_and_victim):
    (_, waiting, _), victim = await survivors_and_victim()
    barrier = asyncio.create_task(outcomes([waiting], CALLS["barrier"]))
    await asyncio.wait([barrier], timeout=0.05)
    victim.kill()
    assert_all_name(await barrier, "rank 3 was lost")


@pytest.mark.parametrize("error", [KeyError(), None], ids=["fails", "leaves"])
async def test_a_collective_that_a_rank_has_finished_is_not_cut_short_by_its_end(make_group, error):
    async def work(group):
        gathered = await group.gather(bytes(20_000_000 if group.rank == 1 else 1))
        if group.rank == 2:
            await (fail(group, error) if error else group.close())
        return gathered and list(map(len, gathered))

    assert await outcomes(await make_group(3), work) == [[1, 20_000_000, 1], None, None]


def reduce(length=4, dtype="f4", op="sum"):
    return lambda group: group.allreduce(np.ones(length, dtype), op)


MISMATCHES = {
    "kind": (CALLS["barrier"], lambda group: group.gather(1), "gather(root=0)"),
    "root": (CALLS["broadcast"], lambda group: group.broadcast(1, 1), "broadcast(root=1)"),
    "operation": (reduce(), reduce(op="max"), "op=max"),
    "dtype": (reduce(), reduce(dtype="i4"), "int32"),
    "size": (reduce(), reduce(length=LARGE), f"{LARGE} of float32"),
}


@pytest.mark.parametrize(
    ("api", "name", "odd_ranks"),
    [("asyncio", name, [2, 3]) for name in MISMATCHES] + [("blocking", "size", [4])],
)
async def test_calls_that_differ_raise_at_every_rank(make_group, name, odd_ranks):
    usual, odd, text = MISMATCHES[name]
    groups = await make_group(5)
    errors = await outcomes(groups, lambda g: (odd if g.rank in odd_ranks else usual)(g))
    assert any(isinstance(error, ValueError) for error in errors)
    for error in errors:
        assert isinstance(error, ValueError | PeerLostError) and text in str(error)
    assert_all_name(await outcomes(groups, usual), text)


async def test_after_a_cancelled_collective_later_ones_raise_at_every_rank(make_group, api):
    groups = await make_group(3)
    with pytest.raises(TimeoutError):
        if api == "asyncio":
            await asyncio.wait_for(groups[1].barrier(), 0.01)
        else:
            await groups[1].barrier(timeout="10ms")
    await outcomes(groups, CALLS["barrier"])
    assert_all_name(await outcomes(groups, CALLS["barrier"]), "rank 1 failed")
    await groups[0][1].send(b"messages still travel")
    assert (await groups[1].recv())[0] == 0


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda group: group.scatter([1, 2, 3]), ValueError, "each of 2 ranks, not 3"),
        (lambda group: group.scatter(None), TypeError, "sequence"),
        (lambda group: group.scatter([1, object()]), TypeError, "register"),
    ],
)
async def test_a_root_s_bad_values_end_the_others_wait(make_group, call, error, cause):
    at_root, elsewhere = await outcomes(await make_group(2), call)
    assert isinstance(at_root, error) and cause in str(at_root)
    assert_all_name([elsewhere], f"rank 0 failed: {error.__name__}")


async def test_a_bad_argument_at_every_rank_leaves_the_group_whole(make_group):
    groups = await make_group(2)
    for call, error, cause in [
        (lambda group: group.broadcast(1, root=2), ValueError, "root must be from 0 to 1"),
        (lambda group: group.gather(1, root="0"), TypeError, "root must be an int"),
        (reduce(op="mean"), ValueError, "op must be"),
        (reduce(dtype="U1"), TypeError, "needs numbers"),
        (lambda group: group.allreduce(1.5), TypeError, "numpy.array"),
        (lambda group: group.allreduce(np.ones(2).sum()), TypeError, "numpy.array"),
        (lambda group: group.allreduce(b"ab"), TypeError, "read-only"),
        (lambda group: group.allreduce(np.ma.ones(1)), TypeError, "mask"),
    ]:
        for outcome in await outcomes(groups, call):
            assert isinstance(outcome, error) and cause in str(outcome)
    assert await on_each(groups, lambda group: group.allgather(1)) == [[1, 1]] * 2


async def test_a_rank_that_skips_a_collective_is_not_paired_with_the_wrong_one(make_group):
    groups = await make_group(2)
    with pytest.raises(TypeError):
        await groups[0].allreduce(None)
    for error in await outcomes(groups, reduce()):
        assert "collective 1" in str(error) and "collective 2" in str(error)


async def test_a_value_that_cannot_be_decoded_leaves_the_group_whole(make_group, monkeypatch):
    monkeypatch.setattr(registry, "by_class", {})
    monkeypatch.setattr(registry, "by_name", {})
    objects.register(range, encode=len, decode=lambda _: 1 / 0)
    groups = await make_group(2)
    for error in await outcomes(groups, lambda group: group.broadcast(range(1))):
        assert isinstance(error, DecodeError)
    assert await on_each(groups, lambda group: group.allgather(1)) == [[1, 1]] * 2
