"""One process of the soak: it streams numbered messages to its peers, and checks theirs.

A stream never skips a number, so a gap or a wrong byte is a fault. The journal on stdout says how
far each stream was flushed, and how far it was received, for the test to compare.
"""

import asyncio
import gc
import itertools
import json
import random
import signal
import sys

import psutil

import aioucx

SIZES = [0, 10, 1000, 20_000, 100_000, 270_000, 400_000]
PATTERN = memoryview(random.Random(0).randbytes(max(SIZES) + 256))
PAUSE = 0.6  # seconds between bursts, and between attempts to connect
CONFIG = aioucx.Config(rndv_thresh="300k", recv_budget="8 MiB", keepalive=1, poll_time=0)


def journal(event, **fields):
    print(json.dumps({"event": event, **fields}))


def content(number):
    return PATTERN[number % 256 :][: SIZES[number % len(SIZES)]]


async def check(ep):
    journal("accepted", uid=ep.uid)
    try:
        for number in itertools.count():
            message = await ep.recv()
            if (message.tag, message.data) != (number, content(number).tobytes()):
                journal("wrong", uid=ep.uid, number=number)
    except ConnectionError:
        journal("received", uid=ep.uid, count=number)


async def stream(worker, port, ending):
    while not ending.is_set():
        try:
            async with await worker.connect("127.0.0.1", port) as ep:
                for count in range(3, random.randrange(6, 60), 3):
                    for number in range(count - 3, count):
                        await ep.send(content(number), number)
                    await ep.flush()
                    journal("flushed", uid=ep.uid, count=count)
                    if not ending.is_set():
                        await asyncio.sleep(PAUSE)
        except ConnectionError as error:
            journal("failed", error=type(error).__name__)
            await asyncio.sleep(PAUSE)


def census(worker):
    gc.collect()
    process = psutil.Process()
    journal(
        "census",
        memory=process.memory_info().rss,
        objects=len(gc.get_objects()),
        descriptors=process.num_fds(),
        tasks=len(asyncio.all_tasks()),
        endpoints=len(worker.endpoints),
        unread=worker.stats().unexpected_bytes,
    )


async def main(port, *peers):
    loop, ending, ended = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    async with aioucx.Worker(port=port, config=CONFIG) as worker:
        loop.add_signal_handler(signal.SIGUSR1, census, worker)
        loop.add_signal_handler(signal.SIGUSR2, ending.set)
        loop.add_signal_handler(signal.SIGTERM, ended.set)
        worker.listen(check)
        census(worker)
        await asyncio.gather(*(stream(worker, peer, ending) for peer in peers))
        while worker.endpoints:
            await asyncio.sleep(PAUSE)
        journal("quiet")
        await ended.wait()
        census(worker)


asyncio.run(main(*map(int, sys.argv[1:])))
