"""Groups that are too large, and crashes that are too many, for real processes."""

import asyncio

import pytest

import aioucx
from aioucx.testing import simulate
from tests.simulation.programs.ranks import COLLECTIVES, PORT, check_collective

CONFIG = aioucx.Config(peer_timeout=4)


def host_of(rank):
    return f"10.0.1.{rank + 1}"


def start_ranks(net, size, noise, config=None):
    async def run(rank):
        place = {"rank": rank, "size": size, "address": (host_of(0), PORT)}
        async with await aioucx.join(**place, config=config, timeout=30) as group:
            for name in COLLECTIVES:
                await check_collective(group, name, size // 2, noise)

    tasks = []
    for rank in range(size):
        with net.host(host_of(rank)):
            tasks.append(asyncio.create_task(run(rank)))
    return tasks


@pytest.mark.parametrize("size", [17, pytest.param(64, marks=pytest.mark.slow)])
def test_many_ranks_give_right_results_under_loss(size):
    async def program(net):
        await asyncio.gather(*start_ranks(net, size, net.random.randbytes(300)))
        return net.stats()

    assert simulate(program, loss="3%", reorder="3%", delay="1ms").lost > size


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_that_crashes_at_any_datagram_leaves_none_hanging(victim, stride):
    async def program(net):
        def count(packet):
            nonlocal left
            left -= packet.host == host_of(victim)
            if left == -1:
                left -= 1
                asyncio.get_running_loop().call_soon(net.crash, host_of(victim))
            return left < 0 and packet.host == host_of(victim)

        left, net.drop_if = step, count
        tasks = start_ranks(net, 3, b"noise", CONFIG)
        await asyncio.wait(tasks)
        for rank, task in enumerate(tasks):
            if rank != victim and (error := task.exception()):
                assert isinstance(error, OSError)
                assert f"rank {victim}" in str(error).lower(), f"at datagram {step}"
                errors.append(error)
        return left < 0

    # By datagram 27, rank 0 has told one rank that the group has formed, and not the other.
    step, errors = 27 % stride, []
    while simulate(program, delay="1ms", max_time=100):
        step += stride
    assert len(errors) > 20 // stride
