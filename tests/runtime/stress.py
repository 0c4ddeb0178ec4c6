"""Hands engines back and forth amid cancellations, closes and forks: `stress.py SEED ROUNDS`.

A worker with `progress="thread"` talks to its like, and to a blocking one. The seed fixes what each
side does, but not how the threads interleave.
"""

import asyncio
import contextlib
import faulthandler
import gc
import os
import random
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import uvloop

import aioucx
from aioucx import sync
from aioucx.aio import loan
from aioucx.sync import driver

CONFIG = aioucx.Config(progress="thread", mtu=1500, recv_budget="1m", rndv_thresh="32k")
SIZES = 0, 8, 8, 1000, 5000, 60_000, 300_000
LANES = 3  # endpoints at once
MESSAGES = 25  # each way on each
BRIEF = 0.002  # seconds

handovers = forks = 0


def body(tag):
    return bytes([tag]) * SIZES[tag % len(SIZES)]


class Side:
    """What one end of a connection sent for sure, and what it received."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.accepted, self.received = [], []

    def timeout(self):
        return self.random.choice([None, 0, self.random.uniform(0, BRIEF)])

    def note(self, message):
        assert message.data == body(message.tag)
        self.received.append(message.tag)

    def misbehave(self, endpoint):
        luck = self.random.random()
        if luck < 0.3:
            time.sleep(self.random.uniform(0, BRIEF))
        elif luck < 0.4:
            sum(range(20_000))
        elif luck < 0.45:
            gc.collect(0)
        elif luck < 0.46:
            fork(endpoint)

    def check(self, peer):
        assert self.received == sorted(set(self.received)), self.received
        assert set(self.received) >= set(peer.accepted), (self.received, peer.accepted)


def fork(endpoint):
    global forks
    forks += 1
    if not (child := os.fork()):
        try:
            endpoint.try_send(b"from a child")
        except aioucx.ForkedError:
            endpoint.abort()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


async def talk(endpoint, side):
    async def send():
        for tag in range(MESSAGES):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(side.timeout()):
                    await endpoint.send(body(tag), tag)
                side.accepted.append(tag)
            side.misbehave(endpoint)
        await endpoint.send_eof()

    async def receive():
        buffer = bytearray(max(SIZES))
        with contextlib.suppress(aioucx.EndpointClosedError):
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(side.timeout()):
                        into = side.random.random() < 0.5
                        side.note(await (endpoint.recv_into(buffer) if into else endpoint.recv()))
                side.misbehave(endpoint)

    async with endpoint:
        await asyncio.gather(send(), receive())


def talk_blocking(endpoint, side):
    def send():
        for tag in range(MESSAGES):
            with contextlib.suppress(TimeoutError):
                if side.random.random() < 0.5:
                    endpoint.send(body(tag), tag, timeout=side.timeout())
                else:
                    settle(endpoint.isend(body(tag), tag))
                side.accepted.append(tag)
            side.misbehave(endpoint)
        endpoint.send_eof()

    def settle(future):
        try:
            return future.result(side.timeout())
        except TimeoutError:
            if future.cancel():
                raise
            return future.result()

    with endpoint, ThreadPoolExecutor() as pool:
        sending, buffer = pool.submit(send), bytearray(max(SIZES))
        with contextlib.suppress(aioucx.EndpointClosedError):
            while True:
                with contextlib.suppress(TimeoutError):
                    if side.random.random() < 0.5:
                        side.note(endpoint.recv_into(buffer, timeout=side.timeout()))
                    else:
                        side.note(settle(endpoint.irecv()))
                side.misbehave(endpoint)
        sending.result()


async def visit(port, sides):
    async with aioucx.Worker(config=CONFIG) as worker:
        endpoints = [await worker.connect("127.0.0.1", port) for _ in sides]
        await asyncio.gather(*map(talk, endpoints, sides))


def visit_blocking(port, sides):
    with sync.Worker(config=CONFIG) as worker, ThreadPoolExecutor(LANES) as pool:
        list(pool.map(talk_blocking, [worker.connect("127.0.0.1", port) for _ in sides], sides))


async def play(seed, blocking):
    ours, theirs = ([Side(f"{seed} {end} {lane}") for lane in range(LANES)] for end in "ab")
    async with await aioucx.listen(config=CONFIG) as listener:
        if blocking:
            peer = asyncio.to_thread(visit_blocking, listener.port, theirs)
        else:
            peer = asyncio.to_thread(asyncio.run, visit(listener.port, theirs))
        async with asyncio.TaskGroup() as group:
            group.create_task(peer)
            for side in ours:
                group.create_task(talk(await listener.accept(), side))
    for one, other in zip(ours, theirs, strict=True):
        one.check(other)
        other.check(one)


def count_handovers(self, now, borrow=loan.Loan._borrow):
    global handovers
    handovers += (borrowed := borrow(self, now))
    return borrowed


def main(seed, rounds):
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    sys.setswitchinterval(1e-5)
    loan.STEP_IN_TIME = loan.LONGEST_PAUSE = driver.STEP_IN_TIME = 1e-4
    loan.Loan._borrow = count_handovers
    for number in range(seed, seed + rounds):
        faulthandler.dump_traceback_later(30, exit=True)
        (uvloop.run if number & 2 else asyncio.run)(play(number, blocking=number & 1))
        assert threading.enumerate() == [threading.main_thread()], threading.enumerate()
    print(handovers, forks)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
