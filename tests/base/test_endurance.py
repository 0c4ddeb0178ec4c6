"""What a long-lived or crowded worker needs: no hang, no leak, and no quadratic work."""

import asyncio
import gc
import time
import tracemalloc
import weakref

import pytest

import aioucx
from aioucx import COMPILED
from aioucx.protocol.credit import PooledReceiveCredit
from aioucx.protocol.flow import SLOTS
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.matching.matcher import Matcher
from aioucx.transport.leases import SMALL_CHARGE, Lease, SocketPool, charge
from aioucx.wire.datagrams import MAX_SIZE
from tests.aio.hardship import TIGHT_BUDGET, round_trip
from tests.aio.messages import payload
from tests.aio.waiting import TIMEOUT, started, until
from tests.base.adapter import unadapted

pytestmark = pytest.mark.costly

KIB = 1024
NO_FIRST_GRANT = 512 * KIB  # a budget under which a new endpoint has only its floor


@pytest.fixture
def calls(monkeypatch):
    """`calls(cls, name)` gives a list that gains an item with each later call of that method."""
    if COMPILED:
        pytest.skip("a compiled class cannot be patched")

    def watch(cls, name):
        seen, method = [], getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda *given: seen.append(None) or method(*given))
        return seen

    return watch


@pytest.fixture
def protocol_memory():
    """A function that gives the bytes which the protocol has allocated in the test, and holds."""

    def measure():
        gc.collect()
        ours = [tracemalloc.Filter(True, f"*/aioucx/{layer}/*") for layer in ("protocol", "wire")]
        ours.append(tracemalloc.Filter(False, "*/trains.py"))  # bounded caches, of no one endpoint
        return sum(each.size for each in tracemalloc.take_snapshot().filter_traces(ours).traces)

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


async def until_collected(condition):
    def holds():
        gc.collect()
        return condition()

    await until(holds)


async def test_a_posted_receive_is_reached_behind_more_rendezvous_than_slots(make_pair):
    client, server = await make_pair(recv_budget=NO_FIRST_GRANT)
    tags = range(1, 5 * SLOTS)
    sends = [await started(client.send_sync(bytes([tag]), tag)) for tag in tags]
    sends.append(await started(client.send(b"go", 0)))
    assert (await asyncio.wait_for(server.recv(0), TIMEOUT)).data == b"go"
    for tag in reversed(tags):
        assert (await server.recv(tag)).data == bytes([tag])
    await asyncio.gather(*sends)


async def test_a_small_message_without_credit_still_overtakes_bulk(make_pair):
    client, server = await make_pair(recv_budget=NO_FIRST_GRANT, socket_buffer=212_992)
    messages = [payload(3_000_000), payload(3_000_000, 1), payload(60_000)]
    receives = [await started(server.recv(tag)) for tag in range(len(messages))]
    sends = asyncio.gather(*(client.send(data, tag) for tag, data in enumerate(messages)))
    await receives[-1]
    assert client.stats().deferred_sends == 1
    assert not receives[-2].done()
    assert [(await receive).data for receive in receives] == messages
    await sends


@pytest.mark.parametrize("mode", ["window", "none"])
async def test_a_probe_sees_a_message_as_large_as_the_least_budget(make_pair, mode):
    client, server = await make_pair(flow_control=mode, recv_budget=TIGHT_BUDGET)
    data = payload(TIGHT_BUDGET)
    send = await started(client.send(data, 5))
    await until(server.probe)
    assert (server.probe().tag, server.probe().size) == (5, len(data))
    assert (await server.recv()).data == data
    await send


@pytest.mark.parametrize(
    "unread", ["stream", pytest.param("active message", marks=pytest.mark.only_asyncio)]
)
async def test_a_dropped_endpoint_gives_back_the_room_of_what_nobody_can_read(
    api, make_worker, unread
):
    server = make_worker()
    if api is aioucx:
        server.set_am_handler(1, print)
    listener = server.listen()
    async with await make_worker().connect("127.0.0.1", listener.port) as client:
        await (client.stream_send(b"lost") if unread == "stream" else client.send_am(2, b"lost"))
    ep = await listener.accept()
    await ep.wait_closed()
    gc.collect()
    assert server.stats().unexpected_bytes > 0
    del ep
    await until_collected(lambda: server.stats().unexpected_bytes == 0)


@pytest.mark.parametrize("reading", ["before the end", "up to the end", "recv", "recv_into"])
async def test_an_endpoint_that_was_read_out_and_never_closed_is_freed(make_worker, reading):
    listener = make_worker().listen()
    async with await make_worker().connect("127.0.0.1", listener.port) as client:
        ep = await listener.accept()
        await client.send(b"last")
        await client.flush()
        if reading == "before the end":
            assert (await ep.recv()).data == b"last"
    await ep.wait_closed()
    if reading == "up to the end":
        assert [message.data async for message in ep] == [b"last"]
    elif reading == "recv":
        assert (await ep.recv()).data == b"last"
    elif reading == "recv_into":
        assert (await ep.recv_into(bytearray(9), 0, mask=1)).data == b"last"
    ep = weakref.ref(unadapted(ep))
    await until_collected(lambda: ep() is None)


async def test_clients_that_left_and_were_read_do_not_fill_the_backlog(make_worker):
    server, worker = make_worker(accept_backlog=2), make_worker()
    server.listen()
    for tag in range(10):
        async with await worker.connect("127.0.0.1", server.port) as ep:
            await ep.send(b"visit", tag)
            message = await server.recv()
        assert message.tag == tag
        await message.endpoint.wait_closed()


@pytest.mark.parametrize(("count", "size"), [(8, 60_000), (5000, 0)], ids=["burst", "backlog"])
async def test_an_idle_endpoint_keeps_no_memory_of_its_traffic(pair, protocol_memory, count, size):
    client, server = pair
    for tag in range(count):
        await client.send(bytes(size), tag)
    await client.flush()
    for tag in range(count):
        assert (await server.recv()).tag == tag
    assert protocol_memory() < 16 * KIB


@pytest.mark.parametrize(("kind", "copies"), [(bytes, 0), (bytearray, 1)])
async def test_a_large_eager_message_is_copied_only_if_it_can_change(
    make_relayed_pair, protocol_memory, kind, copies
):
    client, server, relay = await make_relayed_pair(rndv_thresh="inf", recv_budget="128m")
    data = kind(payload(270_000))
    await round_trip(server, client)  # which brings the first grant: 512 KiB of this budget
    relay.partition()
    await client.send(data)
    assert protocol_memory() // len(data) == copies
    relay.heal()
    assert (await server.recv()).data == data


async def test_leaving_a_listener_waits_for_a_handler_that_still_reads(make_worker, monkeypatch):
    async def store(ep):
        async for message in ep:
            await asyncio.sleep(0.01)
            stored.append(message.tag)

    monkeypatch.setattr("aioucx.engine.lifecycle.jobs.GRACE", 0.2)
    stored, tags = [], list(range(50))
    async with (
        make_worker().listen(store) as listener,
        await make_worker().connect("127.0.0.1", listener.port) as ep,
    ):
        for tag in tags:
            await ep.send(b"row", tag)
    assert stored == tags


async def test_a_stuck_handler_is_cancelled_with_a_warning(api, make_worker, monkeypatch, caplog):
    monkeypatch.setattr("aioucx.engine.lifecycle.jobs.GRACE", 0.05)
    never = asyncio.get_running_loop().create_future()
    async with make_worker().listen(lambda _: never) as listener:
        await make_worker().connect("127.0.0.1", listener.port)
    assert never.cancelled() == (api is aioucx)  # a thread is left behind
    never.cancel()
    assert "cancelling handlers that outlast the close" in caplog.text


async def test_a_close_does_not_blame_the_peer_for_our_own_blocked_loop(make_pair):
    client, server = await make_pair(close_timeout=0.3)
    data = payload(300_000)
    send = await started(client.send_sync(data))
    await until(server.probe)
    closing = await started(client.close())
    receive = await started(server.recv())
    await asyncio.sleep(0)  # the answer leaves, and is still unread when the loop blocks
    time.sleep(0.4)
    await asyncio.gather(send, closing)
    assert (await receive).data == data


async def test_ending_many_peers_that_wait_for_room_takes_a_few_steps_each(make_worker, calls):
    server, worker = make_worker(recv_budget=NO_FIRST_GRANT), make_worker()
    server.listen()
    clients = [await worker.connect("127.0.0.1", server.port) for _ in range(100)]
    sends = [await started(ep.send(bytes(60_000))) for ep in clients]
    await until(lambda: all(ep.probe() for ep in server.endpoints))
    assert sum(not send.done() for send in sends) > 90
    refills = calls(PooledReceiveCredit, "refill")
    server.abort()
    assert len(refills) < 15 * len(clients)
    await asyncio.gather(*sends, return_exceptions=True)


async def test_waiting_transfers_do_not_search_peers_that_have_nothing(make_relayed_pair, calls):
    first, server, relay = await make_relayed_pair()
    clients = [first] + [await first.worker.connect(relay.host, relay.port) for _ in range(49)]
    receives = [await started(server.worker.recv(tag)) for tag in range(len(clients))]
    relay.drop_if = lambda datagram: datagram.direction == "to_client"  # no transfer gets its RTR
    sweeps, searches = calls(Matcher, "sweep"), calls(Inbox, "offer")
    sends = [await started(ep.send_sync(bytes([tag]), tag)) for tag, ep in enumerate(clients)]
    await until(lambda: len(sweeps) >= 4)
    assert not searches
    relay.drop_if = None
    for tag, receive in enumerate(receives):
        assert (await receive).data == bytes([tag])
    await asyncio.gather(*sends)


def test_a_turn_of_socket_room_in_a_wide_incast_is_worth_asking_for():
    pool = SocketPool(8192 * KIB, schedule_sweep=lambda: None)
    leases = [Lease(announce=lambda: None) for _ in range(200)]
    for lease in leases:
        pool.handle_read(lease, SMALL_CHARGE, wants_more=True)
    served = set()
    while pool.holders:
        lease = next(iter(pool.holders))
        assert lease.size >= 3 * charge(MAX_SIZE)
        served.add(lease)
        pool.release(lease)
    assert served == set(leases)
