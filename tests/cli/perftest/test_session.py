import asyncio
import contextlib
import dataclasses

import pytest

import aioucx
from aioucx.cli.errors import CommandError
from aioucx.cli.perftest import session
from aioucx.cli.perftest.plan import ATOMICS, TESTS, Pattern, Plan

PLAN = Plan(name="tag_bw", size=8, outstanding=1, unexpected=False, validate=True)


@contextlib.asynccontextmanager
async def served(**settings):
    async with (
        await aioucx.listen(config=aioucx.Config(**settings)) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as endpoint,
    ):
        server = asyncio.create_task(session.serve(await listener.accept()))
        yield endpoint
        await endpoint.close()
        with contextlib.suppress(CommandError):
            await server


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("name", TESTS)
async def test_every_test_runs_at_small_and_large_sizes(name, validate):
    test = TESTS[name]
    lanes = 1 if test.pattern is Pattern.PING_PONG else 3
    async with served() as endpoint:
        for size in (4, 8) if test.operation in ATOMICS else (1, 100_000, 5 << 20):
            plan = Plan(
                name=name, size=size, outstanding=lanes, unexpected=False, validate=validate
            )
            client = await session.Client.agree(endpoint, plan)
            for iterations in (1, 4):
                row = await client.run(iterations)
                assert (row.size, row.iterations) == (size, iterations)


@pytest.mark.parametrize("name", ["tag_bw", "tag_sync_bw"])
@pytest.mark.parametrize("size", [8, 300_000])
async def test_lanes_that_wait_for_a_probe_validate_the_right_message(name, size):
    plan = dataclasses.replace(PLAN, name=name, size=size, outstanding=4, unexpected=True)
    async with served() as endpoint:
        client = await session.Client.agree(endpoint, plan)
        for iterations in 1, 5, 50:
            assert (await client.run(iterations)).iterations == iterations


async def test_the_unexpected_path_queues_each_message_before_its_receive():
    plan = dataclasses.replace(PLAN, name="tag_lat", size=50_000, unexpected=True)
    async with served() as endpoint:
        await (await session.Client.agree(endpoint, plan)).run(5)
        assert endpoint.worker.stats().unexpected_peak >= plan.size


@pytest.mark.parametrize("name", ["tag_bw", "stream_bw", "ucp_am_bw", "ucp_get"])
async def test_validation_notices_one_wrong_byte(name):
    plan = dataclasses.replace(PLAN, name=name, size=1000)
    async with served() as endpoint:
        client = await session.Client.agree(endpoint, plan)
        client._payloads.array[500] ^= 1
        with pytest.raises(CommandError, match=r"validation failed: .*\b3\b"):
            await client.run(3)


async def test_a_server_refuses_buffers_beyond_its_own_setting():
    async with served(max_message_size="1 MiB") as endpoint:
        with pytest.raises(CommandError, match=r"server refused.*max_message_size is 1048576"):
            await session.Client.agree(endpoint, dataclasses.replace(PLAN, size=2 << 20))


@pytest.mark.parametrize(
    "request_",
    [
        "hello",
        {"version": 2, "plan": dataclasses.asdict(PLAN)},
        {"version": 1, "plan": {}},
        {"version": 1, "plan": dataclasses.asdict(PLAN) | {"size": "8"}},
        {"version": 1, "plan": dataclasses.asdict(PLAN) | {"name": "other"}},
    ],
)
async def test_a_server_refuses_a_request_that_it_does_not_understand(request_):
    async with served() as endpoint:
        await endpoint.send_obj(request_, session.CONTROL_TAG)
        assert "refused" in await endpoint.recv_obj(session.CONTROL_TAG)


async def test_a_client_gives_up_on_a_peer_that_is_no_perftest_server():
    config = aioucx.Config(connect_timeout="500ms")
    async with (
        await aioucx.listen() as listener,
        await aioucx.connect("127.0.0.1", listener.port, config=config) as endpoint,
    ):
        with pytest.raises(CommandError, match="does not answer"):
            await session.Client.agree(endpoint, PLAN)


async def test_a_cancellation_that_comes_with_the_server_s_answer_is_not_lost(pair, monkeypatch):
    async def answer_at_ctrl_c(endpoint):
        agreeing.cancel()
        return {"key": b""}

    monkeypatch.setattr(session, "_receive_control", answer_at_ctrl_c)
    agreeing = asyncio.create_task(session.Client.agree(pair[0], PLAN))
    with pytest.raises(asyncio.CancelledError):
        await agreeing
