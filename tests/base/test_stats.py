"""What is counted, from any thread."""

import asyncio
import dataclasses
import sys

import pytest

import aioucx
from tests.aio.waiting import until

SIZES = [0, 5, 70_000, 300_000, 5_000_000]


@pytest.mark.parametrize("flow_control", ["credit", "window"])
async def test_bytes_are_payload_alone_whatever_carries_it(make_relayed_pair, flow_control):
    client, server, relay = await make_relayed_pair(flow_control=flow_control)
    relay.configure(loss="3%", duplicate="3%")
    for size in SIZES:
        await asyncio.gather(client.send(bytes(size)), server.recv())
    with server.worker.map_memory(bytearray(1000)) as region:
        await client.put(bytes(1000), region.key)
        await client.get(bytearray(300), region.key)
    near, far = client.stats(), server.stats()
    assert (near.bytes_sent, near.bytes_received) == (sum(SIZES) + 1000, 300)
    assert (far.bytes_received, far.bytes_sent) == (sum(SIZES) + 1000, 300)
    assert far.messages_received == near.eager_sends + near.rndv_sends == len(SIZES)


async def test_a_message_counts_when_the_program_has_it(pair):
    client, server = pair
    for tag in range(5):
        await client.send(b"abc", tag)
    await client.flush()
    assert (server.stats().messages_received, server.stats().bytes_received) == (0, 15)
    await server.recv()
    await server.recv_into(bytearray(3), 2)
    await server.worker.recv()
    await server.probe(remove=True).recv()
    with pytest.raises(aioucx.TruncatedError):
        await server.recv(max_size=1)
    assert server.stats().messages_received == server.worker.stats().messages_received == 4


@pytest.mark.costly
async def test_an_endpoint_shows_its_round_trip_window_and_credit(make_relayed_pair):
    client, _, relay = await make_relayed_pair()
    relay.configure(delay="10ms")
    for _ in range(12):
        await client.send(b"x")
        await client.flush()
    before = client.stats()
    assert 0.01 < before.rtt < 1
    assert before.congestion_window >= 4 * before.datagram_size
    await client.send(bytes(1000))
    assert 0 < client.stats().send_credit < before.send_credit - 1000


@pytest.mark.parametrize("has_data", [True, False])
async def test_probes_grow_in_a_black_hole(make_relayed_pair, has_data):
    client, _, relay = await make_relayed_pair(keepalive="10s" if has_data else "10ms")
    relay.partition()
    if has_data:
        await client.send(b"x")
    await until(lambda: client.stats().probes_sent >= 3)
    assert client.worker.stats().probes_sent == client.stats().probes_sent


async def test_a_workers_figures_follow_its_endpoints(make_worker):
    listener, worker = make_worker(flow_control="window").listen(), make_worker()
    endpoints = [await worker.connect("127.0.0.1", listener.port) for _ in range(3)]
    for endpoint in endpoints:
        await endpoint.send(b"abcd")
    await endpoints[0].reset()
    endpoints[1].abort()
    stats = worker.stats()
    assert (stats.endpoints, stats.bytes_sent, stats.fc_wnd) == (2, 12, 512 + 511)
    assert [each.stats().endpoints for each in endpoints] == [1, 0, 1]


@pytest.mark.costly
async def test_any_thread_may_ask_while_endpoints_come_and_go(make_worker, cleanup):
    # The threads then take turns at many more points, and the loop waits less for the GIL.
    cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(50e-6)
    listener, worker = make_worker().listen(auto_accept=True), make_worker()
    rounds = 0

    def watch():
        seen = []
        while rounds < 30:
            seen.append(dataclasses.asdict(worker.stats())["bytes_sent"])
            str(listener.worker.inspect())
            str(worker.inspect())
        return seen

    watching = asyncio.create_task(asyncio.to_thread(watch))
    try:
        for rounds in range(30):  # noqa: B007
            async with await worker.connect("127.0.0.1", listener.port) as endpoint:
                await asyncio.gather(endpoint.send_sync(b"abc"), listener.worker.recv())
    finally:
        rounds = 30
    seen = await watching
    assert seen == sorted(seen)
    assert 0 < seen[-1] <= 90
