"""Processes that talk for five minutes while they are killed, stopped and restarted."""

import asyncio
import json
import random
import signal

import pytest

from bench.namespace import namespace
from tests.aio.waiting import until

PORTS = [7001, 7002, 7003, 7004]  # in a namespace of our own, so a dead process's port stays free
VICTIMS = PORTS[2:]  # the others are only ever stopped, so that a leak has time to grow
DURATION = 300  # seconds
MIB = 1 << 20


class Peer:
    """A process, and the journal that it writes."""

    def __init__(self, process):
        self.process = process
        self.journal = []
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stdout:
            if line.endswith(b"\n"):  # or it was killed in the middle
                self.journal.append(json.loads(line))

    def entries(self, event):
        return [entry for entry in self.journal if entry["event"] == event]

    def counts(self, event):
        return {entry["uid"]: entry["count"] for entry in self.entries(event)}

    async def end(self, signal_number):
        self.process.send_signal(signal_number)
        await self.reading
        assert await self.process.stderr.read() == b""


@pytest.mark.slow
@pytest.mark.timeout(2 * DURATION)
async def test_no_flushed_message_is_lost_and_nothing_leaks(spawn, cleanup):
    prefix, rng = cleanup.enter_context(namespace("ethernet")), random.Random(0)
    live, everyone = {}, []

    async def start(port):
        others = [each for each in PORTS if each != port]
        live[port] = peer = Peer(await spawn("soak_peer", port, *others, prefix=prefix))
        everyone.append(peer)
        await until(lambda: peer.journal)

    async def make_trouble(seconds):
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while clock() < deadline:
            await asyncio.sleep(rng.uniform(3, 12))
            frozen = live[rng.choice(PORTS)].process
            frozen.send_signal(signal.SIGSTOP)
            await asyncio.sleep(rng.uniform(0, 4))
            await live[port := rng.choice(VICTIMS)].end(signal.SIGKILL)
            await asyncio.sleep(rng.choice([0, 2]))
            await start(port)
            if frozen.returncode is None:
                frozen.send_signal(signal.SIGCONT)

    for port in PORTS:
        await start(port)
    await make_trouble(DURATION / 5)
    for peer in live.values():
        peer.process.send_signal(signal.SIGUSR1)  # a census, now that it has warmed up
    await make_trouble(DURATION * 4 / 5)
    for peer in live.values():
        peer.process.send_signal(signal.SIGUSR2)  # start no more streams
    await until(lambda: all(peer.entries("quiet") for peer in live.values()))
    for peer in live.values():
        await peer.end(signal.SIGTERM)

    flushed = {uid: n for peer in everyone for uid, n in peer.counts("flushed").items()}
    failures = sum(len(peer.entries("failed")) for peer in everyone)
    print(f"{len(everyone)} processes, {len(flushed)} streams, {sum(flushed.values())} flushed")
    assert flushed and failures
    assert not any(peer.entries("wrong") for peer in everyone)
    assert flushed.keys() <= {each["uid"] for peer in everyone for each in peer.entries("accepted")}
    for peer in live.values():
        received = peer.counts("received")
        for uid in (entry["uid"] for entry in peer.entries("accepted")):
            assert received[uid] >= flushed.get(uid, 0)
    for port in sorted(set(PORTS) - set(VICTIMS)):
        first, warm, last = live[port].entries("census")
        print(first, warm, last, sep="\n")
        for gauge in "descriptors", "tasks", "endpoints", "unread":
            assert last[gauge] == first[gauge]
        assert last["objects"] <= warm["objects"]
        assert last["memory"] < warm["memory"] + 8 * MIB
