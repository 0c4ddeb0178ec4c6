"""What flow control promises to a program, on real sockets."""

import asyncio
import itertools
import re
import time
import tracemalloc
from pathlib import Path

import pytest

import aioucx
from aioucx.protocol import credit
from aioucx.units import GIB, KIB, MIB
from tests.aio.messages import payload
from tests.aio.waiting import TIMEOUT, cancel, started, until

pytestmark = pytest.mark.costly


class Flood:
    """Sends numbered messages without end."""

    def __init__(self, ep, size):
        self.sent = 0
        self.task = asyncio.create_task(self._run(ep, bytearray(size)))

    async def _run(self, ep, data):
        for tag in itertools.count():
            await ep.send(data, tag)
            self.sent += 1
            if asyncio.current_task().cancelling():  # a blocking send may return all the same
                break

    async def until_blocked(self):
        """Only time can tell that a send will not return."""
        seen = None
        while seen != self.sent:
            seen = self.sent
            await asyncio.sleep(0.05)
        assert not self.task.done()


@pytest.fixture
def flood(cleanup):
    def start(ep, size):
        flooding = Flood(ep, size)
        cleanup.push_async_callback(cancel, flooding.task)
        return flooding

    return start


@pytest.fixture
def quick_sweeps(monkeypatch):
    """Makes idle credit return, and a long stall be reported, 25 times as soon."""
    monkeypatch.setattr(credit, "SWEEP_INTERVAL", credit.SWEEP_INTERVAL / 25)


@pytest.fixture
def connect(make_worker):
    """`await connect(listener)` gives a client on a new worker, and its server."""

    async def connect_to(listener):
        client = await make_worker().connect("127.0.0.1", listener.port)
        return client, await listener.accept()

    return connect_to


@pytest.mark.parametrize("size", [100, 60 * KIB, 200 * KIB, 300 * KIB, 2 * MIB])
@pytest.mark.parametrize("mode", ["credit", "window", "none"])
async def test_a_stalled_reader_stops_the_sender_with_memory_flat_and_reading_resumes_it(
    make_pair, flood, cleanup, mode, size
):
    client, server = await make_pair(recv_budget=4 * MIB, flow_control=mode, rx_queue_len=500)
    tracemalloc.start()
    cleanup.callback(tracemalloc.stop)
    flooding = flood(client, size)
    await flooding.until_blocked()
    assert tracemalloc.get_traced_memory()[1] < 12 * MIB + size  # of both sides together
    tracemalloc.stop()
    for tag in range(flooding.sent + 5):
        assert (await server.recv()).tag == tag
    assert server.worker.stats().unexpected_peak <= 4 * MIB


@pytest.mark.slow
async def test_ten_gibibytes_pass_a_reader_that_was_stalled(pair, flood):
    client, server = pair
    await flood(client, 64 * KIB).until_blocked()
    for tag in range(10 * GIB // (64 * KIB)):
        assert (await server.recv()).tag == tag
    assert server.worker.stats().unexpected_peak <= server.worker.config.recv_budget


async def test_a_sender_waits_for_a_peer_that_acknowledges_nothing(make_relayed_pair, flood):
    client, _, relay = await make_relayed_pair(flow_control="none")
    relay.drop_if = lambda _: True
    flooding = flood(client, KIB)
    await flooding.until_blocked()
    assert flooding.sent * KIB < MIB


@pytest.mark.usefixtures("each_loop")
@pytest.mark.only_asyncio
async def test_pending_receives_and_a_blocked_send_take_under_a_percent_of_a_core(make_pair, flood):
    client, server = await make_pair(recv_budget=MIB)
    receives = [await started(client.recv(tag)) for tag in range(100)]
    await flood(client, KIB).until_blocked()
    before = time.thread_time()
    await asyncio.sleep(2)  # long enough that one slow wake-up does not decide
    assert time.thread_time() - before < 2 * 0.01
    assert server.stats().unexpected_bytes
    assert all([await cancel(receive) for receive in receives])


@pytest.mark.parametrize("size", [0, 5000, 64 * KIB])
@pytest.mark.parametrize("budget", [MIB, 8 * MIB])
async def test_a_lone_sender_gets_a_quarter_of_the_budget_but_never_all(
    make_pair, flood, budget, size
):
    client, server = await make_pair(recv_budget=budget)
    await flood(client, size).until_blocked()
    assert budget // 4 <= server.worker.stats().unexpected_bytes < budget * 15 // 16


@pytest.mark.parametrize("size", [0, 1, 5000, 64 * KIB])
async def test_both_sides_may_send_first(pair, size):
    async with asyncio.timeout(TIMEOUT):
        for ep in pair:
            for tag in range(20):
                await ep.send(payload(size, tag), tag)
            await ep.flush()
    for ep in pair:
        for tag in reversed(range(20)):
            assert (await ep.recv(tag)).data == payload(size, tag)


async def test_a_newcomer_may_send_first_beside_peers_that_took_all_they_could(
    make_worker, connect, flood
):
    listener = make_worker(recv_budget=8 * MIB).listen()
    for _ in range(8):
        await flood((await connect(listener))[0], 5000).until_blocked()
    client, _ = await connect(listener)
    async with asyncio.timeout(TIMEOUT):
        await client.send(bytes(64 * KIB))
        await client.flush()


@pytest.mark.parametrize("size", [1, 5000, MIB])
async def test_a_full_share_blocks_no_posted_receive_behind_seven_announcements(
    make_pair, flood, size
):
    client, server = await make_pair(recv_budget=256 * KIB)
    await flood(client, 1).until_blocked()  # which leaves one announcement
    unread = [await started(client.send(bytes(5000))) for _ in range(6)]
    async with asyncio.timeout(TIMEOUT):
        for seed in range(10):
            data = payload(size, seed)
            _, message = await asyncio.gather(client.send(data, 2**63), server.recv(2**63))
            assert message.data == data
    assert all([await cancel(send) for send in unread])


@pytest.mark.usefixtures("quick_sweeps")
async def test_credit_that_idle_peers_earned_goes_to_a_busy_one(make_worker, connect, flood):
    listener = make_worker(recv_budget=2 * MIB).listen()
    for _ in range(16):
        client, server = await connect(listener)
        for _ in range(10):
            await asyncio.gather(client.send(bytes(60 * KIB)), server.recv())
    flood((await connect(listener))[0], 5000)
    await until(lambda: listener.worker.stats().unexpected_bytes > 2 * MIB * 0.45)


async def test_a_connection_that_the_budget_cannot_back_is_refused_until_one_ends(make_worker):
    listener, worker = make_worker(recv_budget=96 * KIB).listen(), make_worker()
    endpoints = [await worker.connect("127.0.0.1", listener.port) for _ in range(96 // 3)]
    with pytest.raises(aioucx.ConnectError, match="recv_budget=98304"):
        await worker.connect("127.0.0.1", listener.port)
    for client in endpoints:
        server = await listener.accept()
        _, message = await asyncio.gather(client.send(bytes(5000)), server.recv())
        assert len(message.data) == 5000
    await asyncio.gather(client.close(), server.close())
    await worker.connect("127.0.0.1", listener.port)


@pytest.mark.usefixtures("quick_sweeps")
async def test_a_long_stall_logs_one_warning_that_names_the_budget(
    make_worker, connect, flood, caplog
):
    listener = make_worker(recv_budget=MIB).listen()
    for _ in range(3):
        flood((await connect(listener))[0], 5000)
    await until(lambda: caplog.records)
    await asyncio.sleep(2 * credit.STALL_SWEEPS * credit.SWEEP_INTERVAL)
    (record,) = caplog.records
    assert (record.levelname, record.recv_budget) == ("WARNING", MIB)
    assert "recv_budget" in record.getMessage()


@pytest.mark.usefixtures("quick_sweeps")
async def test_a_slow_reader_is_no_stall(make_pair, flood, caplog):
    client, server = await make_pair(recv_budget=4 * MIB)
    flood(client, 100)
    for _ in range(3 * credit.STALL_SWEEPS):
        await server.recv()
        await asyncio.sleep(credit.SWEEP_INTERVAL)
    assert not caplog.records


async def test_the_window_asks_softly_at_half_and_hard_at_a_quarter(make_pair):
    client, server = await make_pair(flow_control="window", fc_wnd_size=16)

    async def send(count):
        for _ in range(count):
            await client.send(b"x")
            await server.recv()

    await send(8)
    assert (client.stats().tx_soft_req, client.stats().fc_wnd) == (1, 8)
    await server.send(b"with the grant")
    await client.recv()
    assert (client.stats().rx_grant, client.stats().fc_wnd) == (1, 16)
    await send(12)
    await until(lambda: client.stats().rx_pure_grant)
    assert (server.stats().rx_hard_req, client.stats().fc_wnd) == (1, 16)


async def test_a_finite_rnr_retry_count_ends_the_connection_and_is_named(make_pair):
    client, _ = await make_pair(flow_control="window", rx_queue_len=1, rnr_retry_count=3)
    await client.send(b"fits")
    await client.send(b"does not")
    with pytest.raises(aioucx.PeerLostError, match="rnr_retry_count=3"):
        await client.flush()
    assert client.stats().rnr_naks == 4


def test_the_manuals_program_shows_a_grant_with_ten_slots_left(capsys):
    page = (Path(__file__).parents[2] / "docs" / "topics" / "flow-control.md").read_text()
    program, output = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", page, re.S).groups()
    exec(program, {})
    assert capsys.readouterr().out == output
