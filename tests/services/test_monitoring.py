"""What `inspect()`, `stats()` and a scrape tell of servers, clients and publishers."""

import asyncio
import math

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from aioucx import rpc
from aioucx.integrations.prometheus import Collector
from tests.aio.waiting import cancel, started, until
from tests.services.test_pubsub import take
from tests.services.test_rpc import Gate, add, connection_of, count


async def test_a_stuck_method_is_named_with_its_caller_and_its_age(network):
    gate = Gate()
    server = await network.server({"stuck\n": gate})
    client = await network.client(server.port)
    call = await started(client.options(timeout=60).call("stuck\n", 1))
    await until(lambda: gate.entered and server.inspect().calls[0].age > 0.02)
    caller = "{}:{}".format(*connection_of(client).endpoint.local_address)
    for side, peer in (server, caller), (client, f"127.0.0.1:{server.port}"):
        snapshot = await asyncio.to_thread(side.inspect)
        [running] = snapshot.calls
        assert (running.method, running.peer) == ("stuck\n", peer)
        assert running.age > 0.02 and running.time_left < 60
        assert str(snapshot).splitlines()[-1].startswith(f"  stuck\\n() with {peer}, ")
    assert client.inspect().replicas == {f"127.0.0.1:{server.port}": "is connected, with 1 running"}
    await cancel(call)


async def test_both_sides_count_calls_errors_and_latency_by_method(network):
    gate = Gate()
    server = await network.server({"add": add, "count": count, "gate": gate, "nap": asyncio.sleep})
    client = await network.client(server.port)
    calls = [("add", 1), ("add", 2), ("add",), ("nap", 0.03), ("no",), ("nor",)]
    await asyncio.gather(*(client.call(*each) for each in calls), return_exceptions=True)
    assert len([item async for item in client.stream("count", 5)]) == 5
    left = await started(client.call("gate", 1))
    await until(lambda: gate.entered)
    await cancel(left)
    await until(lambda: not server.stats().running)
    known = {"add": (3, 1, 0), "nap": (1, 0, 0), "count": (1, 0, 0), "gate": (1, 0, 1)}
    for side, unknown in (
        (server, {"(other)": (2, 2, 0)}),
        (client, {"no": (1, 1, 0), "nor": (1, 1, 0)}),
    ):
        methods = side.stats().methods
        counts = {name: (each.calls, each.errors, each.cancelled) for name, each in methods.items()}
        assert counts == known | unknown
        nap = methods["nap"]
        assert nap.seconds > 0.025 and (nap.latency[0.025], nap.latency[math.inf]) == (0, 1)


async def test_a_publisher_knows_how_far_behind_each_subscriber_is(network):
    publisher = await network.publisher()
    quick, slow = [await network.subscribe(publisher.port, "tick") for _ in range(2)]
    for number in range(30):
        publisher.publish("tick", number)
    await take(quick, 30)
    await take(slow, 10)
    await until(lambda: [each.lag for each in publisher.stats().subscribers] == [0, 20])
    assert "is 20 behind on ['tick']" in str(publisher.inspect()).splitlines()[1]


async def test_a_scrape_has_the_services_metrics(network):
    server, publisher = await network.server({"add": add}), await network.publisher(backlog=2)
    client, idle = await network.client(server.port), await network.client(server.port)
    registry = CollectorRegistry()
    registry.register(Collector(server, publisher))
    registry.register(Collector(client, idle))
    await network.subscribe(publisher.port)
    await client.call("add", 1)
    with pytest.raises(rpc.RemoteError):
        await client.call("add")
    for number in range(5):
        publisher.publish("tick", number)
    text = (await asyncio.to_thread(generate_latest, registry)).decode()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    assert len({(each.name, *each.labels.values()) for each in samples}) == len(samples)
    for side in "server", "client":
        labels = {"server": f"127.0.0.1:{server.port}", "method": "add"}
        for name, value in ("calls_total", 2), ("errors_total", 1), ("duration_seconds_count", 2):
            assert registry.get_sample_value(f"aioucx_rpc_{side}_{name}", labels) == value
    values = {each.name: each.value for each in samples}
    assert (values["aioucx_pubsub_lag"], values["aioucx_pubsub_dropped_total"]) == (5, 3)
    assert registry.get_sample_value("aioucx_endpoints", {"worker": labels["server"]}) == 1
