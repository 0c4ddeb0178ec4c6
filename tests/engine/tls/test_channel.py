"""The handshake's parameters and a RESET go in the clear, and the greetings make up for that."""

from dataclasses import replace

import pytest

from aioucx.engine.tls.channel import TlsChannel
from aioucx.errors import ConnectError, EndpointResetError, PeerLostError, PeerTimeoutError
from aioucx.testing.faults import Faults
from aioucx.wire import datagrams, handshake
from aioucx.wire.datagrams import HEADER_SIZE
from aioucx.wire.handshake import COOKIE_SIZE, Parameters
from tests.certificates import key_file
from tests.simulation import pools
from tests.simulation.scene import Scene, command, post, send
from tests.simulation.simulator import Node, Packet

each_side = pytest.mark.parametrize("side", ["near", "far"])


def reset(scene, connection):
    return command(connection.reset, scene.network.now)


def forge_reset(scene, side):
    there, here = scene.client.address, scene.server.address
    source, destination = (there, here) if side == "far" else (here, there)
    scene.network.deliver(
        Packet(source, destination, datagrams.pack(datagrams.RESET, 1, getattr(scene, side).id))
    )


def hear_of_reset(scene, connection):
    scene.wait(lambda: connection.unreported_reset)
    assert isinstance(connection.unreported_reset, EndpointResetError)
    connection.note_reported(connection.unreported_reset)


def assert_both_lost(scene, reason):
    scene.wait(lambda: scene.near.ended and scene.far.ended, within=1)
    assert reason in f"{scene.near.cause} {scene.far.cause}"
    for end in scene.near, scene.far:
        assert isinstance(scene.finish(post(end)).error, PeerLostError)
    pools.check_whole(scene.server)


def rewrite(scene, kind, **changes):
    """From now on, change the parameters in each datagram of this kind on its way."""

    def drop(packet):
        if packet.kind != kind:
            return False
        start = HEADER_SIZE + (COOKIE_SIZE if kind == datagrams.CONFIRM else 0)
        changed = replace(Parameters.unpack(packet.data[start:]), **changes).pack()
        data = handshake.pack(
            kind, packet.header.connection_id, packet.data[HEADER_SIZE:start] + changed
        )
        scene.network.deliver(packet._replace(data=data))
        return True

    scene.drop = drop


@pytest.mark.parametrize("kind", [datagrams.CONFIRM, datagrams.ACCEPT])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"flow_control": "none"}, "changed on their way"),
        ({"max_eager": 70_000}, "changed on their way"),
        ({"tls": False}, "TLS"),
    ],
)
def test_parameters_that_were_changed_on_the_way_open_nothing(kind, changes, reason):
    scene = Scene(key_file=key_file())
    rewrite(scene, kind, **changes)
    dial = scene.finish(scene.client.connect(scene.server.address))
    assert isinstance(dial.error, ConnectError)
    assert reason in str(dial.error)
    scene.run()
    assert (scene.server.opened, scene.client.opened) == ([scene.far], [scene.near])
    assert scene.server.stats().endpoints == 1


@each_side
def test_a_connection_goes_on_after_each_of_several_resets(side):
    scene = Scene(key_file=key_file())
    asker, follower = (scene.near, scene.far)[:: 1 if side == "near" else -1]
    for _ in range(3):
        operation = reset(scene, asker)
        send(asker, b"at once")
        hear_of_reset(scene, follower)
        assert scene.read(follower) == b"at once"
        assert scene.finish(operation).error is None
        scene.exchange()


def test_resets_that_cross_or_overtake_a_handshake_are_survived():
    for pause in 0, 0.0005, 0.0015, 0.0025, 0.0035, 0.0045:
        scene = Scene(Faults(delay=1e-3), key_file=key_file())
        reset(scene, scene.near)
        scene.run(pause)
        reset(scene, scene.far)
        scene.run()
        if scene.near.unreported_reset:
            hear_of_reset(scene, scene.near)
        scene.exchange()


def test_a_server_may_reset_before_the_client_knows_that_it_is_in():
    scene = Scene(key_file=key_file())
    dial = Node(scene.network, scene.config).connect(scene.server.address)
    scene.drop = lambda packet: len(scene.server.opened) == 2 and not packet.header.generation
    scene.wait(lambda: len(scene.server.opened) == 2)
    reset(scene, far := scene.server.opened[-1])
    assert scene.finish(dial).error is None
    hear_of_reset(scene, dial.connection)
    scene.exchange(dial.connection, far)


@pytest.mark.parametrize("sides", [["near"], ["far"], ["near", "far"]], ids="-".join)
def test_a_reset_that_nobody_asked_for_ends_the_connection(sides):
    scene = Scene(key_file=key_file())
    for side in sides:
        forge_reset(scene, side)
    scene.wait(lambda: scene.near.generation or scene.far.generation)
    for end in scene.near, scene.far:
        send(end, b"never delivered")
    assert_both_lost(scene, "neither program had asked")


@each_side
def test_nobody_inherits_an_endpoint_through_a_reset(side):
    """The intruder has the key file, the address and the ids. It lacks only the first session."""
    scene = Scene(key_file=key_file())
    intruder = getattr(scene, side)
    intruder.tls._secret = bytes(32)
    reset(scene, intruder)
    send(intruder, b"never delivered")
    assert_both_lost(scene, "could not prove")


def test_a_server_that_cannot_prove_itself_is_not_believed(monkeypatch):
    scene = Scene(key_file=key_file())
    scene.far.tls._secret, check = bytes(32), TlsChannel._proof
    monkeypatch.setattr(  # the intruder takes any proof
        TlsChannel,
        "_proof",
        lambda self, by_server: check(self if by_server else scene.near.tls, by_server),
    )
    reset(scene, scene.far)
    send(scene.far, b"never delivered")
    assert_both_lost(scene, "could not prove")
    assert "could not prove" in str(scene.near.cause)


def test_a_proof_is_good_for_one_side_of_one_session():
    scene = Scene(key_file=key_file())
    other, _ = scene.connect()
    other.tls._secret = scene.near.tls._secret
    assert scene.near.tls._proof(True) == scene.far.tls._proof(True)
    assert scene.near.tls._proof(True) not in (scene.near.tls._proof(False), other.tls._proof(True))


def test_a_peer_that_blocks_after_its_reset_has_until_the_peer_timeout():
    scene = Scene(key_file=key_file(), peer_timeout=100)
    scene.finish(reset(scene, scene.near))
    scene.client.freeze()
    scene.run(90)
    scene.client.thaw()
    hear_of_reset(scene, scene.far)
    scene.exchange()


def test_pings_alone_do_not_keep_an_unproven_session_alive():
    scene = Scene(key_file=key_file(), peer_timeout=10)
    scene.drop = lambda packet: packet.kind != datagrams.PING and packet.header.generation == 1
    forge_reset(scene, "far")
    for _ in range(11):
        scene.run(1)
        scene.deliver(scene.forge(datagrams.PING, psn=1))
    assert "did not resume" in str(scene.far.cause)
    assert isinstance(scene.far.cause, PeerTimeoutError)
