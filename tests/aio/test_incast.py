"""Many senders in other processes, and one receiver."""

import asyncio
import signal
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest

import aioucx
from aioucx.cli.incast.load import Load
from aioucx.cli.incast.run import compare
from aioucx.units import KIB, MIB

STOCK_BUFFER = 212_992  # Linux's default `rmem_max`
ENDLESS = 10**12
QUIET_TAG = 2**63


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(params=["one process", slow("a process each")])
def start_senders(request, spawn):
    """Starts senders into a listener, and gives their processes and their endpoints here."""

    async def start(listener, senders, count, *sizes):
        shares = [senders] if request.param == "one process" else [1] * senders
        processes = [await spawn("flooder", listener.port, n, count, *sizes) for n in shares]
        return processes, [await listener.accept() for _ in range(senders)]

    return start


async def until_full(worker):
    """Only time can tell that nothing more will come."""
    seen = 0
    while not seen or seen != worker.stats().unexpected_bytes:
        seen = worker.stats().unexpected_bytes
        await asyncio.sleep(0.2)


@pytest.mark.parametrize(
    "load",
    [
        Load(
            senders=3,
            endpoints=3,
            size=5000,
            stall=0.4,
            stall_mode="reader",
            duration=0.4,
            pace=2000,
        ),
        slow(
            Load(
                senders=16, endpoints=3, size=1, stall=2, stall_mode="reader", duration=3, pace=2000
            )
        ),
        slow(
            Load(
                senders=16,
                endpoints=3,
                size=5000,
                stall=2,
                stall_mode="reader",
                duration=3,
                pace=2000,
            )
        ),
    ],
    ids=lambda load: f"{load.senders} senders of {load.size} B",
)
async def test_a_stalled_and_then_slow_reader_is_overrun_by_the_window_but_not_by_credit(load):
    config = aioucx.Config(recv_budget=8 * MIB, socket_buffer=STOCK_BUFFER)
    credit, window = await compare(load, config, ["credit", "window"], lambda *_: None)
    assert (credit.rnr_naks, credit.kernel_drops) == (0, 0)
    assert 2 * MIB < credit.peak_queued_bytes <= 8 * MIB
    assert credit.peak_memory_growth <= 16 * MIB
    assert credit.fairness >= 0.95
    assert window.rnr_naks > 0


async def test_tiny_unread_messages_stay_within_the_budget_and_block_no_quiet_peer(
    make_worker, start_senders, cleanup
):
    worker = make_worker(recv_budget=4 * MIB)
    listener = worker.listen()
    quiet = await make_worker().connect("127.0.0.1", worker.port)
    posted = asyncio.create_task((await listener.accept()).recv(QUIET_TAG))
    tracemalloc.start()
    cleanup.callback(tracemalloc.stop)
    await start_senders(listener, 8, ENDLESS, 0, 1)
    await until_full(worker)
    assert worker.probe(QUIET_TAG) is None  # which makes it index them all, at their dearest
    assert MIB < worker.stats().unexpected_peak <= 4 * MIB
    assert tracemalloc.get_traced_memory()[0] <= 4 * MIB
    await quiet.send(bytes(50 * KIB), QUIET_TAG)
    assert len((await posted).data) == 50 * KIB


@pytest.mark.parametrize(
    ("senders", "count", "size"),
    [
        (32, 100, 5000),
        (16, 1, 5 * MIB),
        slow(32, 2000, 1),
        slow(32, 300, 60_000),
        slow(16, 3, 16 * MIB),
    ],
)
async def test_a_stock_socket_buffer_drops_nothing_and_every_sender_finishes(
    make_worker, start_senders, senders, count, size
):
    async def drain(ep):
        expected, tags = bytes([size % 251]) * size, []
        async for message in ep:
            assert message.data == expected
            tags.append(message.tag)
        return tags

    worker = make_worker(socket_buffer=STOCK_BUFFER)
    _, endpoints = await start_senders(worker.listen(), senders, count, size)
    assert await asyncio.gather(*map(drain, endpoints)) == [list(range(count))] * senders
    assert worker.stats().socket_drops == 0


@pytest.mark.parametrize("size", [5000, 16 * MIB], ids=["eager", "rendezvous"])
async def test_senders_frozen_with_credit_starve_no_other(make_worker, start_senders, size):
    worker = make_worker(recv_budget=8 * MIB, socket_buffer=STOCK_BUFFER)
    processes, _ = await start_senders(worker.listen(), 8, ENDLESS, size)
    served = Counter()
    while len(served) < 8 or min(served.values()) * size < MIB:
        served[(await worker.recv()).endpoint] += 1
    for process in processes:
        process.send_signal(signal.SIGSTOP)

    async def send(count):
        for _ in range(count):
            await ninth.send(bytes(size), QUIET_TAG)

    async def receive(count):
        while count:
            count -= (await worker.recv()).tag == QUIET_TAG

    async with asyncio.timeout(10):
        ninth = await make_worker().connect("127.0.0.1", worker.port)
        count = 16 * MIB // size
        await asyncio.gather(send(count), receive(count))


@pytest.mark.parametrize("count", [1000, slow(10_000)])
async def test_thousands_of_endpoints_each_exchange_a_message(make_worker, spawn, count):
    port = int(await (await spawn("server")).stdout.readline())
    worker = make_worker()

    async def exchange(number):
        ep = await worker.connect("127.0.0.1", port)
        await ep.send(str(number).encode())
        return ep, int((await ep.recv()).data)

    results = await asyncio.gather(*map(exchange, range(count)))
    assert [number for _, number in results] == list(range(count))
    assert len(worker.endpoints) == count


def test_the_example_gets_every_message_within_its_budget():
    example = Path(__file__).parents[2] / "examples" / "incast.py"
    ran = subprocess.run([sys.executable, "-Werror", example], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.splitlines()[0] == "messages by sender: [1000, 1000, 1000, 1000]"
    assert 0 < int(ran.stdout.splitlines()[1].split()[-1]) <= MIB
    assert ran.stdout.splitlines()[2] == "RNR NAKs: 0, kernel drops: 0"
