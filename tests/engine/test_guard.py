"""Wherever a command is interrupted, the exception goes on its way, and every peer is told."""

import itertools

import pytest

import aioucx
from aioucx.engine import TAG_CHANNEL
from tests.simulation.interrupts import Fuse, Interrupt
from tests.simulation.scene import Scene


@pytest.mark.skipif(aioucx.COMPILED, reason="compiled code has no lines to interrupt")
def test_an_interrupt_at_each_line_of_a_send_ends_all_connections_on_both_sides():
    for lines in itertools.count(1):
        scene = Scene()
        _, bystander = scene.connect(scene.client)
        how = TAG_CHANNEL, 0, [b"request"], True, False, scene.network.now
        try:
            scene.client.engine.guard.run(Fuse(lines).burn, scene.near.send, *how)
        except Interrupt:
            scene.run(0.01)
        else:
            break
        for connection in scene.near, scene.far, bystander:
            assert isinstance(connection.cause, aioucx.PeerLostError)
    assert lines > 50
