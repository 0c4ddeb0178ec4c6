"""The services in virtual time: how long a failover takes, and that a seed gives one history."""

import asyncio
import random

import pytest

import aioucx
from aioucx import pubsub, rpc
from aioucx.testing import simulate

HOSTS = ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
SIZES = [0, 2000, 50_000, 70_000, 200_000]


def own_host():
    return rpc.caller().local_address[0]


@pytest.mark.parametrize(
    "address", [["shop.test", 9000], [[("shop.test", 9000)]]], ids=["one", "replicas"]
)
@pytest.mark.parametrize("moves_after", [0, 4, 30])
def test_calls_reach_a_successor_within_five_seconds_of_its_name(address, moves_after):
    async def program(net):
        for host in HOSTS[:2]:
            with net.host(host):
                await rpc.serve({"host": own_host}, host, 9000)
        net.names["shop.test"] = HOSTS[:1]
        async with rpc.Client(*address) as client:
            assert await client.call("host") == HOSTS[0]
            net.crash(HOSTS[0])
            await asyncio.sleep(0.2)
            call = asyncio.create_task(client.call("host"))
            await asyncio.sleep(moves_after)
            net.names["shop.test"] = HOSTS[1:2]
            return await asyncio.wait_for(call, 5)

    assert simulate(program, seed=1, delay="1ms") == HOSTS[1]


class Work:
    def __init__(self, ran):
        self._ran = ran

    async def echo(self, number, data):
        self._ran.append(number)
        await asyncio.sleep(number % 5 / 100)
        return data

    async def echo_each(self, number, items):
        self._ran.append(number)
        async for item in items:
            yield item


def history_of(seed):
    """Calls of every kind, some cut short, while replicas with small budgets restart or crash."""
    rng, ran, history, servers = random.Random(seed), [], [], {}

    async def start(net, host):
        with net.host(host):
            config = aioucx.Config(recv_budget="256k")
            servers[host] = await rpc.serve(Work(ran), host, 9000, max_calls=4, config=config)

    async def each_of(values):
        for value in values:
            yield value

    async def use(client, number):
        await asyncio.sleep(rng.random())
        values = [bytes([number]) * rng.choice(SIZES) for _ in range(3)]
        options = {
            "timeout": rng.choice([None, None, 0.02, 0.1]),
            "read_ahead": rng.choice([None, 1]),
        }
        work = client.options(**options).stub(Work)
        try:
            if number % 3:
                assert await work.echo(number, values[0]) == values[0]
            else:
                assert [item async for item in work.echo_each(number, each_of(values))] == values
            outcome = "done"
        except (TimeoutError, aioucx.PeerLostError) as error:
            outcome = type(error).__name__
        history.append((number, outcome, asyncio.get_running_loop().time()))

    async def program(net):
        for host in HOSTS:
            await start(net, host)
        replicas = [(host, 9000) for host in HOSTS]
        async with rpc.Client(replicas) as one, rpc.Client(replicas) as other:
            calls = asyncio.gather(*(use(rng.choice([one, other]), n) for n in range(40)))
            for host in HOSTS:
                await asyncio.sleep(rng.random() / 3)
                if seed % 2:
                    net.crash(host)
                else:
                    await servers[host].shutdown()
                await start(net, host)
            await calls
            await asyncio.sleep(10)
            for side in one, other, *servers.values():
                assert (side.stats().running, side.stats().held_bytes) == (0, 0)
            for server in servers.values():
                assert not server.worker.stats().unexpected_bytes
                await server.shutdown()

    simulate(program, seed=seed, loss="2%", delay="2ms")
    assert len(ran) == len(set(ran))
    assert seed % 2 or "PeerLostError" not in [outcome for _, outcome, _ in history]
    return history


@pytest.mark.parametrize("seed", [0, 1])
def test_no_call_is_wrong_runs_twice_or_leaves_anything_and_a_seed_replays(seed):
    assert history_of(seed) == history_of(seed)


def test_a_subscriber_ends_with_the_retained_state_across_an_outage():
    async def program(net):
        state, seen, rng = {}, {}, random.Random(1)

        async def follow(events):
            async for event in events:
                seen[event.topic] = event.value
                await asyncio.sleep(0.01)

        with net.host(HOSTS[0]):
            publisher = await pubsub.serve(HOSTS[0], 9000, backlog=5)
        async with publisher, await pubsub.subscribe(HOSTS[0], 9000) as events:
            follower = asyncio.create_task(follow(events))
            for number in range(300):
                state[topic := f"topic {rng.randrange(30)}"] = number
                publisher.publish(topic, number, retain=True)
                await asyncio.sleep(0.002)
                if number == 150:
                    net.partition(HOSTS[0])
            await asyncio.sleep(20)
            net.heal()
            await asyncio.sleep(20)
            assert seen == state
        await follower

    simulate(program, seed=1, loss="2%", delay="2ms")
