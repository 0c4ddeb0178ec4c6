"""A peer's address changes, or somebody else claims that it has."""

import pytest

from aioucx.config import Config
from aioucx.engine.keepalive_group import MAX_WATCHERS
from aioucx.engine.migration import LIFETIME
from aioucx.errors import EndpointClosedError, EndpointResetError
from aioucx.testing.faults import Faults
from aioucx.transport.congestion import INITIAL_WINDOW
from aioucx.wire import datagrams
from tests.simulation import pools
from tests.simulation.scene import Scene, command, post, send, take
from tests.simulation.simulator import Packet

KEEPALIVE = Config().keepalive
BULK = bytes(range(256)) * 2000
STRANGER = "stranger", 1


def remap(scene, host=None, port=9):
    address = host or scene.client.address[0], port
    scene.network.remap(scene.client.address, address)
    return address


def from_stranger(packet):
    return packet._replace(source=STRANGER)


def sent_to(scene, address):
    return [packet for packet in scene.sent if packet.destination == address]


def answer_challenges(scene):
    """Have the stranger echo each challenge at once, as somebody who has seen the ids can."""

    def echo(packet):
        if packet.destination == STRANGER and packet.kind == datagrams.PATH_CHALLENGE:
            response = scene.forge(datagrams.PATH_RESPONSE, packet.header.psn)
            scene.network.deliver(from_stranger(response))

    scene.drop = echo


@pytest.mark.parametrize("icmp", [False, True])
@pytest.mark.parametrize("host", [None, "elsewhere"])
@pytest.mark.parametrize("upload", [True, False])
@pytest.mark.parametrize("rtt", [1e-4, 0.1])
def test_a_transfer_goes_on_within_two_keepalives_of_a_move(rtt, upload, host, icmp):
    scene = Scene(Faults(delay=rtt / 2))
    scene.network.icmp = icmp
    sender, receiver = (scene.near, scene.far) if upload else (scene.far, scene.near)
    send(sender, BULK)
    receive, reader = post(receiver), receiver.session.reader
    scene.wait(lambda: reader.offset > len(BULK) // 4)
    address = remap(scene, host)
    scene.wait(lambda: scene.far.address == address, within=KEEPALIVE)
    assert take(scene.finish(receive, within=KEEPALIVE)) == BULK
    assert scene.far.counters["wrong_address_drops"] > 0
    assert ("info", "moved") in scene.server.logged
    scene.exchange()
    scene.run(30)
    pools.check_whole(scene.server)


def test_a_keepalive_finds_the_way_to_an_idle_client():
    scene = Scene()
    remap(scene)
    send(scene.far, b"news")
    assert take(scene.finish(post(scene.near), within=2 * KEEPALIVE)) == b"news"


def test_a_server_that_moves_is_followed_too():
    scene = Scene()
    scene.network.remap(scene.server.address, address := ("elsewhere", 9))
    scene.exchange()
    assert scene.near.address == address


def test_a_crowd_follows_the_first_that_has_moved():
    scene = Scene()
    crowd = [scene.connect(scene.client)[1] for _ in range(2 * MAX_WATCHERS)]
    scene.run(1)
    address = remap(scene)
    for each in crowd:
        send(each, b"news")
    scene.run(2 * KEEPALIVE)
    assert {each.address for each in crowd} == {address}
    assert list(scene.server.engine._context.keepalive_groups) == [(address, b"")]


@pytest.mark.parametrize("resetter", ["near", "far"])
def test_a_reset_gets_through_a_move(resetter):
    scene = Scene()
    remap(scene)
    reset = command(getattr(scene, resetter).reset, scene.network.now)
    assert scene.finish(reset, within=2 * KEEPALIVE).error is None
    assert scene.near.generation == scene.far.generation == 1
    other = scene.far if resetter == "near" else scene.near
    assert isinstance(other.unreported_reset, EndpointResetError)
    other.note_reported(other.unreported_reset)
    scene.exchange()


def test_a_challenge_in_our_new_epoch_does_not_delay_one_in_the_peer_s():
    """Both keepalives can tick together, so that the delay would never end."""
    scene = Scene(Faults(delay=0.005))
    scene.run(0.2)  # until the client has nothing to repeat
    ping, address = scene.forge(datagrams.PING), remap(scene)
    reset, now = command(scene.far.reset, scene.network.now), scene.network.now
    # As the timer does, once another connection has followed that socket.
    command(scene.far.handle_stranger, 0, scene.far.generation, address, None, now)
    scene.deliver(ping._replace(source=address))
    assert scene.finish(reset, within=KEEPALIVE / 4).error is None
    assert scene.far.address == address


def test_a_close_just_after_a_move_is_clean():
    scene = Scene()
    remap(scene)
    command(scene.near.close)
    scene.wait(lambda: scene.near.ended and scene.far.ended, within=1)
    assert isinstance(scene.far.cause, EndpointClosedError)


@pytest.mark.parametrize(("host", "kept"), [(None, True), ("elsewhere", False)])
def test_what_was_learnt_of_the_path_is_kept_only_for_a_new_port(host, kept):
    scene = Scene()
    send(scene.far, BULK)
    scene.read(scene.near)
    scene.run(0.2)
    address, path = remap(scene, host), scene.far.path
    scene.wait(lambda: scene.far.address == address)
    assert (path.congestion.window > INITIAL_WINDOW) == kept
    assert (path.mtu.size > datagrams.BASE_SIZE) == kept


@pytest.mark.parametrize(("host", "moves"), [(None, True), ("elsewhere", False)])
def test_behind_a_screen_only_the_port_may_change(host, moves):
    scene = Scene()
    scene.far.screened = True
    address = remap(scene, host)
    scene.run(3 * KEEPALIVE)
    assert (scene.far.address == address) == bool(sent_to(scene, address)) == moves


def test_without_migration_another_address_is_only_counted():
    scene = Scene(migration=False)
    address = remap(scene)
    scene.run(3 * KEEPALIVE)
    assert scene.far.counters["wrong_address_drops"] > 0
    assert not sent_to(scene, address)


def test_a_replay_from_elsewhere_draws_no_more_than_it_had_and_leaves_nothing():
    scene = Scene()
    scene.exchange()
    recorded = sent_to(scene, scene.server.address)
    scene.client.freeze()  # so that silence is no help
    for packet in recorded:
        scene.sent.clear()
        scene.deliver(from_stranger(packet))
        scene.run(LIFETIME + 0.1)
        assert sum(len(each.data) for each in sent_to(scene, STRANGER)) <= len(packet.data)
        assert scene.far.migration is None
    assert scene.far.address == scene.client.address


@pytest.mark.parametrize("kind", ["DATA", "PING", "RESET", "ABORT"])
@pytest.mark.parametrize("faults", [Faults(delay=1e-4, loss=0.1), Faults(delay=0.2)])
def test_a_stranger_who_answers_takes_nothing_from_a_peer_that_answers_too(faults, kind):
    scene = Scene(faults)
    scene.exchange()
    answer_challenges(scene)
    for _ in range(20):
        forged = scene.forge(getattr(datagrams, kind), body=b"x", generation=kind == "RESET")
        scene.deliver(from_stranger(forged))
        scene.run(2)
        assert (scene.far.address, scene.far.generation) == (scene.client.address, 0)
    assert len(sent_to(scene, STRANGER)) == 20
    scene.exchange()


def test_a_stall_of_our_own_is_not_the_old_address_s_silence():
    scene = Scene(Faults(delay=0.01))
    answer_challenges(scene)
    scene.network.partition(scene.client.address, scene.server.address)
    scene.deliver(from_stranger(scene.forge(datagrams.PING)))
    assert scene.far.migration.is_answered
    scene.server.freeze()
    scene.run(1)
    scene.network.heal()
    scene.server.thaw()
    scene.run(1)
    assert scene.far.address == scene.client.address


def test_the_answer_for_one_address_does_not_count_for_another():
    scene = Scene()
    scene.client.freeze()
    scene.deliver(from_stranger(scene.forge(datagrams.PING)))
    [challenge] = sent_to(scene, STRANGER)
    response = scene.forge(datagrams.PATH_RESPONSE, challenge.header.psn)
    scene.deliver(response._replace(source=("victim", 1)))
    scene.run(1)
    assert scene.far.address == scene.client.address


def test_replays_from_many_addresses_do_not_keep_the_peer_from_moving():
    scene = Scene(Faults(delay=0.005))
    data, address = scene.forge(datagrams.PING).data, remap(scene)
    send(scene.near, b"hello")
    for port in range(300):
        scene.deliver(Packet(("stranger", port), scene.server.address, data))
        scene.run(0.001)
    assert scene.far.address == address
