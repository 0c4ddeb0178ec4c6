"""Messages between single ranks."""

import asyncio

import pytest

from aioucx import EndpointClosedError, PeerLostError, TruncatedError
from tests.group.ranks import on_each


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_a_halo_goes_round_the_ring(make_group, size):
    async def pass_on(group):
        edge = bytes([group.rank]) * 5_000_000
        sending = asyncio.create_task(group[(group.rank + 1) % size].send_obj(edge))
        halo = await group[(group.rank - 1) % size].recv_obj()
        await sending
        return halo[-1]

    assert await on_each(await make_group(size), pass_on) == [size - 1, *range(size - 1)]


async def test_recv_names_the_sender_and_no_tag_is_taken_by_a_collective(make_group):
    groups = await make_group(3)
    for group in groups:
        for tag in range(5):
            await group[1].send_obj([group.rank, tag], tag)
    assert await on_each(groups, lambda group: group.allgather(group.rank)) == [[0, 1, 2]] * 3
    for tag in reversed(range(5)):
        arrived = [await groups[1].recv(tag) for _ in groups]
        assert {rank: message.obj() for rank, message in arrived} == {n: [n, tag] for n in range(3)}


async def test_a_rank_s_own_endpoint_returns_any_tag_first_and_the_stream_and_its_end(make_group):
    [group] = await make_group(1)
    await group[0].send(bytes(5_000_000), 1)
    await group[0].send(b"second", 2)
    await group[0].stream_send(b"stream")
    await group[0].send_eof()
    assert (await group[0].recv(2)).data == b"second"
    assert len((await group.recv())[1].data) == 5_000_000
    assert await group[0].stream_recv(6, exact=True) == b"stream"
    with pytest.raises(EndpointClosedError):
        await group[0].recv()


@pytest.mark.parametrize("api", ["asyncio"])
@pytest.mark.parametrize("length", [1, 5_000_000])
async def test_the_end_of_a_rank_s_own_endpoint_overtakes_no_message(make_group, length):
    [group] = await make_group(1)
    await asyncio.gather(group[0].send(bytes(length)), group[0].send_eof())
    assert len((await group[0].recv()).data) == length
    with pytest.raises(EndpointClosedError):
        await group[0].recv()


async def test_max_message_size_limits_only_the_program_s_own_receives(make_group):
    groups = await make_group(2, max_message_size=20)
    own = groups[0][0]
    for _ in range(2):
        await own.send(bytes(5000))
    async with asyncio.timeout(10):
        assert len((await own.recv(max_size=5000)).data) == 5000
    with pytest.raises(TruncatedError):
        await own.recv()
    assert await on_each(groups, lambda group: group.allgather("a" * 99)) == [["a" * 99] * 2] * 2


async def test_recv_goes_on_until_all_others_have_left_and_are_read_out(make_group):
    server, first, second = await make_group(3)
    await first.close()
    receive = asyncio.create_task(server.recv())
    for word in b"one", b"two":
        await second[0].send(word)
    await second.close()
    assert [(await receive)[1].data, (await server.recv())[1].data] == [b"one", b"two"]
    with pytest.raises(PeerLostError, match="rank 2 has left"):
        await server.recv()


@pytest.mark.parametrize(("rank", "error"), [(2, IndexError), (-1, IndexError), ("1", TypeError)])
async def test_a_rank_that_does_not_exist_is_refused(make_group, rank, error):
    group, _ = await make_group(2)
    with pytest.raises(error, match="rank must be"):
        group[rank]


async def test_a_closed_group_refuses_calls_and_ends_those_that_wait(make_group):
    group, _ = await make_group(2)
    waiting = [asyncio.create_task(call) for call in (group.recv(), group.barrier())]
    await asyncio.wait(waiting, timeout=0.05)
    await group.close()
    await group.close()
    for call in *waiting, group.recv(), group.barrier(), group[1].send(b""):
        with pytest.raises(EndpointClosedError):
            await call
