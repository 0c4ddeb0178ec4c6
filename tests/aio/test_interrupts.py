"""Whatever is thrown inside aioucx, a peer gets the right data or an error."""

import asyncio
import contextlib
import itertools
import logging
import random
import signal
import sys
import traceback
from pathlib import Path

import pytest

import aioucx
from aioucx.aio import driver
from tests.aio.messages import assert_works, payload, transfer, until_lost
from tests.aio.programs import ctrl_c_server
from tests.aio.waiting import TIMEOUT, started

HOST = "127.0.0.1"
PACKAGE = str(Path(aioucx.__file__).parent)
DATA = payload(500_000)
SIZES = 20, 20, 1000, 30_000, 70_000, 400_000


def message_for(tag):
    return DATA[tag % 1000 :][: SIZES[tag % len(SIZES)]]


async def check_echoes(ep, on_echo=lambda: None):
    """Keep a server busy until it ends, and check each answer."""

    async def send_all():
        with contextlib.suppress(ConnectionError):
            for tag in itertools.count():
                await window.acquire()
                await ep.send(message_for(tag), tag)

    window = asyncio.Semaphore(8)
    sender = asyncio.create_task(send_all())
    try:
        with pytest.raises(ConnectionError):
            async with asyncio.timeout(TIMEOUT):
                for tag in itertools.count():
                    message = await ep.recv()
                    assert message.tag == tag and message.data == message_for(tag)
                    window.release()
                    on_echo()
    finally:
        sender.cancel()


def is_fair(frame):
    """Python ignores what a finaliser raises, or a generator that it closes.

    And while a task's wake-up changes hands, an exception loses it, here as in asyncio's own code.
    """
    names = [each.f_code.co_qualname for each, _ in traceback.walk_stack(frame)]
    is_ignored = names[0].endswith("<genexpr>") or any(name.endswith("__del__") for name in names)
    hands_over = names[0] in ("Sleeper.get_loop", "Sleeper.add_done_callback") or (
        names[0] == "Sleeper.resume" and "callback" in frame.f_locals
    )
    return not (is_ignored or hands_over)


def interrupt_after(lines):
    """A way to run a loop in which that line of aioucx's raises, as a signal's handler would."""

    def enter(frame, *_):
        return count if frame.f_code.co_filename.startswith(PACKAGE) else None

    def count(frame, event, _):
        nonlocal lines
        lines -= event == "line"
        if lines <= 0 and event == "line" and is_fair(frame):
            raise KeyboardInterrupt
        return count

    def burn(run):
        previous = sys.gettrace()
        sys.settrace(enter)
        try:
            run()
        finally:
            sys.settrace(previous)

    return burn


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 500))]
)
async def test_an_interrupt_at_any_line_leaves_right_data_or_an_error(make_worker, seed):
    loop, port = asyncio.get_running_loop(), asyncio.Future()
    lines = random.Random(seed).randrange(1, 1500 if aioucx.COMPILED else 15_000)
    serving = asyncio.to_thread(
        ctrl_c_server.serve,
        lambda number: loop.call_soon_threadsafe(port.set_result, number),
        interrupt_after(lines),
    )
    server = asyncio.create_task(serving)
    with contextlib.suppress(aioucx.ConnectError):
        await check_echoes(await make_worker(keepalive="50ms").connect(HOST, await port))
    await asyncio.wait_for(server, TIMEOUT)


@pytest.mark.parametrize("line", range(1, 36))
async def test_an_exception_at_the_edge_of_the_timer_stops_no_later_one(
    make_worker, monkeypatch, line
):
    def enter(frame, *_):
        is_timer = frame.f_code.co_name in ("_handle_timer", "set_deadline")
        return count if is_timer and frame.f_locals["self"] is worker._driver else None

    def count(frame, event, _):
        if event == "line" and next(lines) == line:
            raise OSError("from a signal handler")
        return count

    monkeypatch.setattr(driver, "SPARE_DELAY", 0.01)
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    worker, silent = make_worker(keepalive="10ms", peer_timeout="100ms"), make_worker()
    ep = await worker.connect(HOST, silent.listen().port)
    asyncio.get_running_loop().remove_reader(silent._driver._fileno)  # so only a timer ends it
    lines, previous = itertools.count(1), sys.gettrace()
    sys.settrace(enter)
    try:
        with pytest.raises(aioucx.PeerLostError):
            await asyncio.wait_for(ep.recv(), TIMEOUT)
    finally:
        sys.settrace(previous)
    assert next(lines) > line


@pytest.mark.parametrize("repeats", [5, pytest.param(150, marks=pytest.mark.slow)])
async def test_ctrl_c_of_a_busy_server_leaves_right_data_or_an_error(make_worker, spawn, repeats):
    server, delays = await spawn("ctrl_c_server"), random.Random(0)
    for _ in range(repeats):
        port = int(await server.stdout.readline())
        ep, busy = await make_worker(keepalive="50ms").connect(HOST, port), asyncio.Event()
        checking = await started(check_echoes(ep, busy.set))
        await busy.wait()
        await asyncio.sleep(delays.uniform(0, 0.02))
        server.send_signal(signal.SIGINT)
        await checking


def test_a_handler_that_is_interrupted_does_not_leave_its_peer_waiting():
    async def interrupted(ep):
        await ep.send(b"last")
        raise KeyboardInterrupt

    async def ask():
        async with aioucx.Worker() as worker:
            ep = await worker.connect(HOST, worker.listen(interrupted).port)
            return [message.data for message in await until_lost(ep, "raised KeyboardInterrupt")]

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.set_exception_handler(lambda *_: None)
        asking = loop.create_task(ask())
        with pytest.raises(KeyboardInterrupt):
            loop.run_forever()
        assert loop.run_until_complete(asyncio.wait_for(asking, TIMEOUT)) == [b"last"]


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce RLIMIT_AS")
async def test_a_message_that_finds_no_memory_fails_both_sides_and_no_other(make_worker, spawn):
    server, worker = await spawn("cramped"), make_worker()
    port = int(await server.stdout.readline())
    greedy, modest = [await worker.connect(HOST, port) for _ in range(2)]
    with pytest.raises(aioucx.PeerLostError):
        await greedy.send(bytes(300 * 2**20))
    outcome = (await server.stdout.readline()).decode()
    assert outcome.startswith("PeerLostError") and "no memory" in outcome
    assert await transfer(modest, modest, payload(1_000_000)) == payload(1_000_000)


async def test_a_log_handler_that_raises_stops_no_timer(make_worker, cleanup, make_pair):
    class Broken(logging.Handler):
        def emit(self, record):
            raised.append(record.getMessage())
            raise RuntimeError("broken")

    raised, logger = [], logging.getLogger("aioucx")
    client, server = await make_pair(plain_socket=True, keepalive="20ms", peer_timeout="200ms")
    logger.addHandler(handler := Broken())
    cleanup.callback(logger.removeHandler, handler)
    for _ in range(2):  # only a timer can notice each of these losses
        silent = make_worker()
        ep = await silent.connect(HOST, server.worker.port)
        lost = next(each for each in server.worker.endpoints if each.uid == ep.uid)
        silent._driver.stop()
        assert isinstance(await asyncio.wait_for(lost.wait_closed(), TIMEOUT), aioucx.PeerLostError)
    assert len([text for text in raised if text.startswith("peer lost")]) == 2
    await assert_works(client, server)
