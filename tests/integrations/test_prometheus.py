"""A scrape gives a worker's counters, from any thread."""

import asyncio

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from aioucx.integrations.prometheus import Collector
from tests.aio.waiting import cancel, started


def scrape(registry):
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        (sample.name, sample.labels["worker"]): (family.type, sample.value)
        for family in families
        for sample in family.samples
    }


def label(endpoint):
    return f"127.0.0.1:{endpoint.worker.port}"


async def test_each_worker_has_its_counters_and_gauges(pair):
    client, server = pair
    (registry := CollectorRegistry()).register(Collector(client.worker, server.worker))
    await asyncio.gather(client.send(b"12345"), server.recv())
    samples = await asyncio.to_thread(scrape, registry)
    assert all(name.startswith("aioucx_") for name, _ in samples)
    assert samples["aioucx_bytes_sent_total", label(client)] == ("counter", 5)
    assert samples["aioucx_messages_received_total", label(server)] == ("counter", 1)
    assert samples["aioucx_endpoints", label(client)] == ("gauge", 1)
    await client.worker.close()
    samples = scrape(registry)
    assert samples["aioucx_endpoints", label(client)] == ("gauge", 0)
    assert samples["aioucx_bytes_sent_total", label(client)] == ("counter", 5)


async def test_a_counter_never_falls(pair):
    client, server = pair
    (registry := CollectorRegistry()).register(Collector(server.worker))
    receive = await started(server.recv())
    await client.send(b"x")
    await client.drain()
    server._scheduler.read(True)
    matched = scrape(registry)
    await cancel(receive)
    name = "aioucx_messages_received_total", label(server)
    assert scrape(registry)[name] == matched[name] == ("counter", 1)


async def test_an_endpoint_is_refused_by_name(pair):
    with pytest.raises(TypeError, match="not Endpoint"):
        Collector(pair[0])
