from collections import Counter
from unittest import mock

import pytest

from aioucx.config import Config
from aioucx.engine.tls.handshakes import MAX_EXPIRED, MAX_UNFINISHED, SAFE_TIME, Handshakes
from aioucx.engine.tls.session import MAX_HANDSHAKE, TlsSession
from aioucx.testing.faults import Faults
from aioucx.wire import datagrams
from tests.certificates import key_file
from tests.simulation import pools
from tests.simulation.scene import Scene, command, send
from tests.simulation.simulator import Network, Node


def abandon(scene, count):
    """Clients that get as far as the ACCEPT, and are never heard of again."""
    client = Node(scene.network, Config(key_file=key_file()))
    scene.drop = lambda packet: (
        packet.kind in (datagrams.ACCEPT, datagrams.REJECT) and packet.destination == client.address
    )
    with mock.patch("aioucx.engine.attempt.MAX_HANDSHAKES", count):  # as from many clients
        for _ in range(count):
            client.connect(scene.server.address)
    scene.run(0.01)
    client.kill()


def unfinished(scene):
    return len(scene.server.engine._context.connections) - len(scene.server.opened)


@pytest.mark.parametrize("seed", range(20))
def test_a_handshake_finishes_at_a_fifth_lost_and_with_a_long_certificate(seed):
    faults = Faults(delay=0.005, loss=0.2, reorder=0.1, duplicate=0.05)
    Scene(faults, seed=seed, key_file=key_file(padding=8192)).exchange()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("later", [0, 20, 100])
def test_a_recorded_connection_opens_nothing(later, restart):
    scene = Scene(key_file=key_file())
    send(scene.near, b"pay me")
    command(scene.near.close)
    scene.wait(lambda: scene.far.ended and scene.near.ended)
    recorded, server = scene.sent.copy(), scene.server
    if restart:
        server.kill()
        server = Node(scene.network, scene.config, address=server.address)
    server.opened.clear()
    scene.run(later)
    for packet in recorded:
        scene.deliver(packet)
    assert not server.opened


def test_recorded_records_open_nothing_behind_a_fresh_handshake():
    scene = Scene(key_file=key_file())
    send(scene.near, b"pay me")
    scene.run(0.1)
    theirs = [each for each in scene.sent if each.source == scene.client.address]
    scene.drop = lambda packet: packet.kind == datagrams.ACCEPT
    scene.client.connect(scene.server.address)
    scene.wait(lambda: unfinished(scene))
    *_, fresh = scene.server.engine._context.connections
    for each in theirs:
        if each.kind == datagrams.DATA:
            body = each.data[datagrams.HEADER_SIZE :]
            data = datagrams.pack(datagrams.DATA, 0, fresh, each.header.psn, 1, 0, body)
            scene.deliver(each._replace(data=data))
            scene.run(0.001)
    assert scene.server.logged == [("info", "accepted"), ("info", "refused")]
    assert scene.server.opened == [scene.far]


def test_abandoned_handshakes_are_bounded_in_number_and_time():
    scene = Scene(key_file=key_file())
    for _ in range(2):
        abandon(scene, MAX_UNFINISHED + 20)
        assert unfinished(scene) == MAX_UNFINISHED
        assert scene.server.stats().endpoints == 1
        scene.exchange()
        scene.run(SAFE_TIME)
    scene.run(scene.config.connect_timeout)
    assert not unfinished(scene)
    scene.run(30)
    pools.check_whole(scene.server)
    assert scene.server.engine.first_loss is None


@pytest.mark.parametrize("recv_budget", ["64k", "64m"])
def test_abandoned_handshakes_keep_nobody_out_for_long(recv_budget):
    scene = Scene(key_file=key_file(), recv_budget=recv_budget)
    abandon(scene, MAX_UNFINISHED)
    start = scene.network.now
    scene.exchange(*scene.connect())
    assert scene.network.now - start < 3 * SAFE_TIME


def test_a_handshake_has_a_time_limit_even_without_a_connect_timeout():
    scene = Scene(key_file=key_file(), connect_timeout="inf")
    abandon(scene, 1)
    scene.run(59)
    assert unfinished(scene) == 1
    scene.run(2)
    assert not unfinished(scene)


def test_a_loop_turn_computes_for_one_handshake_at_most(monkeypatch):
    scene, turns, step = Scene(key_file=key_file()), [], TlsSession.step

    def noted_step(self):
        turns.append((self._connection._context, scene.network.now))
        return step(self)

    monkeypatch.setattr(TlsSession, "step", noted_step)
    dials = [scene.client.connect(scene.server.address) for _ in range(20)]
    assert [scene.finish(dial).error for dial in dials] == [None] * 20
    assert len(set(turns)) == len(turns) >= 80


def test_handshakes_that_expire_together_end_over_many_turns(monkeypatch):
    scene, turns, reject = Scene(key_file=key_file()), Counter(), Handshakes._reject

    def noted_reject(*arguments):
        turns[scene.network.now] += 1
        reject(*arguments)

    monkeypatch.setattr(Handshakes, "_reject", noted_reject)
    abandon(scene, 40)
    scene.run(scene.config.connect_timeout + 0.1)
    assert turns.total() == 40 and max(turns.values()) <= MAX_EXPIRED


def test_a_handshake_cannot_grow_without_end():
    scene = Scene(mtu=65535, key_file=key_file())
    abandon(scene, 1)
    *_, fresh = scene.server.engine._context.connections.values()
    for psn in range(1, 2 + MAX_HANDSHAKE // 60_000 + 1):
        data = datagrams.pack(datagrams.DATA, 0, fresh.id, psn, 1, 0, bytes(60_000))
        scene.server.socket.add(fresh.address, data)
    scene.server.iterate()
    assert "longer than" in str(fresh.cause)


def test_a_client_names_a_handshake_that_does_not_finish():
    scene = Scene(key_file=key_file())
    scene.drop = lambda packet: packet.kind in (datagrams.DATA, datagrams.REJECT)
    scene.server.engine._handshakes._time_limit = 20
    dial = scene.finish(scene.client.connect(scene.server.address))
    assert "the TLS handshake did not finish within connect_timeout=10 s" in str(dial.error)
    scene.run()
    assert not unfinished(scene)


def test_a_crowd_that_outlasts_connect_timeout_gets_in_and_no_handshake_is_wasted(monkeypatch):
    monkeypatch.setattr("aioucx.engine.tls.handshakes.MAX_UNFINISHED", 8)
    network, config = Network(), Config(key_file=key_file(), connect_timeout=4)
    server, start = Node(network, config, latency=0.1, reads=1000), network.now  # a slow one
    dials = [Node(network, config).connect(server.address) for _ in range(60)]
    assert network.run(30, until=lambda: all(dial.done for dial in dials))
    assert [dial.error for dial in dials] == [None] * 60
    assert network.now - start > 2 * config.connect_timeout
    assert ("info", "refused") not in server.logged


def test_a_client_that_is_told_to_wait_times_out_if_no_handshake_finishes(monkeypatch):
    monkeypatch.setattr(Handshakes, "make_room", lambda self, now: not self.finished)
    scene = Scene(key_file=key_file())
    dial = scene.finish(scene.client.connect(scene.server.address), 11)
    assert "its TLS handshakes made no progress" in str(dial.error)


@pytest.mark.parametrize("steps_done", [0, 1])
def test_no_step_is_computed_for_a_client_that_has_given_up(monkeypatch, steps_done):
    scene, steps, step = Scene(key_file=key_file()), Counter(), TlsSession.step

    def noted_step(self):
        steps[self._channel.credentials.server_side] += 1
        return step(self)

    monkeypatch.setattr(TlsSession, "step", noted_step)
    dial = scene.client.connect(scene.server.address)
    scene.wait(lambda: steps[False] > steps_done)
    before = steps[True]  # a ClientHello that spans two datagrams can take two steps
    assert bool(before) == bool(steps_done)
    scene.server.freeze()
    scene.run(0.01)
    scene.client.run(dial.cancel)
    scene.run(0.01)
    scene.server.thaw()
    scene.run()
    assert (steps[True], unfinished(scene)) == (before, 0)
