"""Ctrl-C fails no worker, and loses nothing inside aioucx."""

import contextlib
import itertools
import random
import signal
import threading
import time

import pytest

import aioucx
from tests.endings.apis import payload


def feed(endpoint):
    with contextlib.suppress(aioucx.Error):
        for number in itertools.count():
            endpoint.send(payload(number))
            endpoint.stream_send(payload(number))


def collect(endpoint, numbers):
    for message in endpoint:
        numbers.append(int(message.data) if message.data == payload(int(message.data)) else None)


@pytest.mark.parametrize("count", [10, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", ["sync", "runner", "bare loop"])
def test_a_busy_program_that_catches_ctrl_c_goes_on_with_nothing_lost(peer, start, mode, count):
    listener, numbers, moments = peer.listen(), [], random.Random(count)
    process = start("reader", mode, listener.port, count)
    endpoint = listener.accept(timeout=30)
    threads = [
        threading.Thread(target=feed, args=[endpoint]),
        threading.Thread(target=collect, args=[endpoint, numbers]),
    ]
    for thread in threads:
        thread.start()
    for _ in range(count):
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        time.sleep(moments.uniform(0.001, 0.02))
        process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=30)
    assert (process.returncode, stderr) == (0, "")
    for thread in threads:
        thread.join()
    # A send that was interrupted is made again, so it may arrive twice.
    distinct, sent = [number for number, _ in itertools.groupby(numbers)], int(stdout)
    assert sent > 0
    assert distinct in (list(range(sent)), list(range(sent + 1)))


def test_only_python_s_handlers_are_wrapped_and_asyncio_run_still_cancels_its_task(api, start):
    assert start("handlers", api.name).communicate(timeout=30) == (
        "cancelled\ninterrupted\n" * 3,
        "",
    )
