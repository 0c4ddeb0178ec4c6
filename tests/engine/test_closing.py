"""A peer without EOFs is taken to have ended only when its silence has no other cause."""

from dataclasses import replace

import pytest

from aioucx.errors import EndpointClosedError
from aioucx.wire import datagrams
from tests.simulation.scene import Scene, command, send


@pytest.mark.parametrize("trouble", ["lost data", "a blocked loop", "a gap and lost pings"])
def test_a_shutdown_waits_for_a_request_that_is_held_up(trouble):
    def is_lost(packet):
        is_ping = packet.source == scene.client.address and packet.kind == datagrams.PING
        return b"first" in packet.data or (is_ping and trouble == "a gap and lost pings")

    scene, requests = Scene(), [b"first"]
    scene.far.peer = replace(scene.far.peer, features=())
    scene.drop = is_lost
    if trouble == "a gap and lost pings":
        requests.append(b"second")
    for request in requests:
        send(scene.near, request)
        scene.run(0.001)
    command(scene.far.request_eof, scene.network.now)
    scene.run(0.01)
    if trouble == "a blocked loop":
        scene.client.freeze()
    scene.run(1.0)
    assert not scene.far.has_eof
    scene.drop = lambda packet: False
    scene.client.thaw()
    assert [scene.read(scene.far) for _ in requests] == requests
    with pytest.raises(EndpointClosedError, match="sends no more"):
        scene.read(scene.far)
