"""Who goes first when messages and transfers share a slow link."""

import pytest

from aioucx.protocol.sender import MAX_QUEUED
from aioucx.testing.faults import Faults
from aioucx.wire.frames import FRAME_SIZE
from tests.simulation.scene import Scene, post, send

SLOW = Faults(delay=0.002, bandwidth=10e6)
BULK = bytes(2_000_000)

each_size = pytest.mark.parametrize("size", [5000, 60_000, 200_000])


@pytest.fixture
def scene():
    scene = Scene(SLOW, recv_budget="64 GiB")  # whose first grant covers a whole flood
    scene.run(0.1)
    return scene


def flood(scene, size):
    return [send(scene.near, bytes(size)) for _ in range(30_000_000 // size)]


@each_size
def test_a_flood_of_messages_leaves_a_transfer_about_half_of_the_link(scene, size):
    send(scene.near, BULK, tag=1, sync=True)
    flood(scene, size)
    scene.finish(post(scene.far, tag=1))
    assert 1.5 * len(BULK) < scene.far.session.reader.offset < 3 * len(BULK)


@each_size
def test_the_copies_of_a_flood_are_bounded_while_it_is_being_sent(scene, size):
    sends, outbox = flood(scene, size), scene.near.session.outbox
    for _ in range(100):
        scene.run(0.003)
        assert outbox.backlog > 0
        assert outbox.queued < MAX_QUEUED + FRAME_SIZE + size
        assert sum(each.done for each in sends) * size - outbox.pulled < MAX_QUEUED + size


@pytest.mark.parametrize("size", [32_768, 65_536, 262_144])
def test_a_small_message_passes_a_flood_whose_queue_empties_in_one_pull(scene, size):
    """As it does on a slow loop, where each turn has a large window to fill.

    These sizes fill the queue exactly, so that no message is ever too large for the room left.
    """
    flood(scene, size)
    small, session = send(scene.near, b"small"), scene.near.session
    assert not small.done
    while not small.done:
        assert session.outbox.pull(session.outbox.queued)
        assert session.outbox.pulled < MAX_QUEUED + size
        session.sender.start_waiting()
