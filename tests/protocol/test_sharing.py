"""Nothing on an endpoint starves, whatever else it carries."""

import asyncio
import contextlib

import pytest

import aioucx
from aioucx.protocol.sender import MAX_COPIED, MAX_QUEUED
from aioucx.testing.faults import Faults
from aioucx.units import KIB, MIB
from tests.aio.messages import payload
from tests.aio.waiting import TIMEOUT, cancel, started, until
from tests.simulation.scene import Scene, post, send, take
from tests.simulation.simulator import Task

RATE = 12.5e6  # bytes a second: 100 Mbit/s


class Crowd:
    """Tasks that each send one size for ever, and one that receives it all."""

    def __init__(self, scene, tasks, size):
        self.accepted = 0
        for _ in range(tasks):
            Task(scene.client, self._send(scene, bytes(size)))
        Task(scene.server, self._receive(scene))

    def _send(self, scene, data):
        while True:
            yield send(scene.near, data, tag=1)
            self.accepted += len(data)

    def _receive(self, scene):
        while True:
            yield (receive := post(scene.far, tag=1))
            take(receive)


def slow_scene(rate=RATE, **settings):
    scene = Scene(Faults(delay=0.001, bandwidth=rate), mtu=9000, **settings)
    scene.run(0.1)
    return scene


@pytest.mark.parametrize("mode", ["credit", "window"])
@pytest.mark.parametrize(("tasks", "size"), [(200, 200_000), (128, 512 * KIB), (1000, 20_000)])
def test_a_small_message_passes_a_crowd_of_large_ones_that_holds_few_copies(tasks, size, mode):
    scene = slow_scene(flow_control=mode)
    crowd, outbox = Crowd(scene, tasks, size), scene.near.session.outbox
    for _ in range(6):
        scene.run(0.07)
        send(scene.near, b"stop", tag=2)
        assert take(scene.finish(post(scene.far, tag=2), within=0.06)) == b"stop"
        assert crowd.accepted - outbox.pulled < MAX_COPIED + MAX_QUEUED + 2 * size
    assert outbox.acked > 0.8 * RATE * 6 * 0.07


def test_the_queue_ahead_of_a_small_message_shrinks_with_the_link():
    scene = slow_scene(RATE / 10)
    Crowd(scene, 1, 5000)
    scene.run(2)
    send(scene.near, b"stop", tag=2)
    scene.finish(post(scene.far, tag=2), within=160 * KIB / (RATE / 10))


def test_messages_that_were_announced_to_let_others_pass_match_in_order():
    scene = slow_scene()
    sizes = [200_000, 3, 70_000, 300_000, 0, 2000] * 8
    for seed, size in enumerate(sizes):
        send(scene.near, payload(size, seed))
    for seed, size in enumerate(sizes):
        assert scene.read(scene.far) == payload(size, seed)


def test_a_transfer_is_not_starved_by_smaller_ones():
    scene = slow_scene(rndv_thresh=0)
    for _ in range(16):
        Crowd(scene, 1, 60_000)
    scene.run(0.1)
    send(scene.near, bytes(300_000), tag=2)
    scene.finish(post(scene.far, tag=2), within=4 * 300_000 / RATE)


async def test_puts_share_the_link_with_each_other_and_with_a_message(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    relay.configure(bandwidth="100 Mbit/s")
    region, finished = server.worker.map_memory(bytearray(64 * KIB)), []

    async def put(number):
        while True:
            await client.put(bytes(64 * KIB), region.key)
            finished.append(number)

    tasks = [await started(put(number)) for number in range(16)]
    async with asyncio.timeout(TIMEOUT):
        await asyncio.gather(client.send(bytes(300_000)), server.recv())
    assert len(finished) < 32
    await until(lambda: len(finished) >= 16)
    assert sorted(finished[:16]) == list(range(16))
    assert all([await cancel(task) for task in tasks])


@pytest.mark.parametrize("size", [4, 5000, MIB])
@pytest.mark.parametrize("unread", ["tags", "stream", "active"])
async def test_a_channel_that_nobody_reads_does_not_stop_the_others(make_pair, unread, size):
    client, server = await make_pair(recv_budget="1m")
    handled = asyncio.Queue()

    async def handle(message):
        handled.put_nowait(await message.fetch())

    async def read_message():
        return (await server.recv()).data

    channels = {
        "tags": (client.send, read_message),
        "stream": (client.stream_send, lambda: server.stream_recv(size, exact=True)),
        "active": (lambda data: client.send_am(1, data), handled.get),
    }
    if unread != "active":
        server.worker.set_am_handler(1, handle)
    write, _ = channels.pop(unread)
    stuck = [asyncio.create_task(write(bytes(5000))) for _ in range(400)]
    await until(lambda: server.stats().unexpected_bytes > 400 * KIB)
    async with asyncio.timeout(TIMEOUT):
        for seed in range(12):
            for write, read in channels.values():
                data = payload(size, seed)
                assert (await asyncio.gather(write(data), read()))[1] == data
    assert not stuck[-1].done()
    for task in stuck:
        task.cancel()
    await asyncio.wait(stuck)


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_put_that_has_ended_has_let_go_of_its_buffer(make_pair, allowed):
    client, server = await make_pair(mtu=1500)
    region = server.worker.map_memory(bytearray(100_000), write=allowed)

    async def put():
        buffer = bytearray(100_000)
        for _ in range(60):
            with contextlib.nullcontext() if allowed else pytest.raises(aioucx.RemoteAccessError):
                await client.put(buffer, region.key)
            buffer.append(0)  # which raises if anything still has a view of it
            buffer.pop()

    await asyncio.gather(*(put() for _ in range(8)))
