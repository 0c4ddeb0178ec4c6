"""The peer learns whether an end was clean."""

import pytest

from aioucx.errors import EndpointClosedError, PeerLostError
from aioucx.testing.faults import Faults
from aioucx.wire import datagrams
from tests.certificates import key_file
from tests.simulation.scene import Scene, command, send

FAULT = "raised ValueError"


@pytest.fixture(params=["clear", "tls"])
def scene(request):
    return Scene(key_file=key_file()) if request.param == "tls" else Scene()


def close(scene, seconds=float("inf"), fault=""):
    command(scene.near.close, seconds, fault)


def test_after_a_fault_the_peer_reads_everything_and_then_learns_of_it(scene):
    messages = [b"small", bytes(50_000)]
    for message in messages:
        send(scene.near, message)
    close(scene, fault=FAULT)
    scene.wait(lambda: scene.near.ended and scene.far.ended)
    assert [scene.read(scene.far) for _ in messages] == messages
    with pytest.raises(PeerLostError, match=f"^{scene.far.name} {FAULT}$") as raised:
        scene.read(scene.far)
    assert scene.server.engine.first_loss is raised.value
    assert isinstance(send(scene.far, b"late").error, PeerLostError)
    assert scene.near.loss is None
    assert any(FAULT.encode() in each.data for each in scene.sent) != scene.near.is_secure


def test_an_eof_before_a_fault_stands(scene):
    send(scene.near, b"all")
    command(scene.near.send_eof, scene.network.now)
    close(scene, fault=FAULT)
    scene.wait(lambda: scene.far.ended)
    assert scene.read(scene.far) == b"all"
    with pytest.raises(EndpointClosedError):
        scene.read(scene.far)
    assert scene.server.engine.first_loss is None


@pytest.mark.parametrize(
    ("first", "second", "error"), [("", FAULT, EndpointClosedError), (FAULT, "", PeerLostError)]
)
def test_the_first_close_decides(scene, first, second, error):
    send(scene.near, b"accepted")
    close(scene, fault=first)
    close(scene, 1, fault=second)
    assert scene.read(scene.far) == b"accepted"
    with pytest.raises(error):
        scene.read(scene.far)


@pytest.mark.parametrize(("fault", "text"), [(FAULT, FAULT), ("", "before it had sent everything")])
def test_a_close_that_withdraws_a_message_is_not_clean(scene, fault, text):
    send(scene.near, b"unmatched", sync=True)
    close(scene)
    scene.run(0.1)
    close(scene, 1, fault)
    scene.wait(lambda: scene.far.ended)
    with pytest.raises(PeerLostError, match=text):
        scene.read(scene.far)


def test_an_eof_that_waits_behind_withdrawn_messages_is_withdrawn_too():
    scene = Scene(recv_budget="256 KiB")
    sends = [send(scene.near, bytes(1000)) for _ in range(400)]
    eof = command(scene.near.send_eof, scene.network.now)
    scene.run()
    close(scene, 1)
    scene.wait(lambda: scene.far.ended)
    assert eof.error is not None
    with pytest.raises(PeerLostError):
        for _ in sends:
            scene.read(scene.far)


def test_the_reason_of_an_abort_reaches_the_peer_bounded_and_escaped(scene):
    command(scene.near.abort, "disk full\n" + "x" * 5000)
    with pytest.raises(PeerLostError, match=r"aborted the connection: disk full\\nx{502}$"):
        scene.read(scene.far)
    assert any(b"disk full" in each.data for each in scene.sent) != scene.near.is_secure


def test_under_tls_a_forged_reason_is_not_shown():
    scene = Scene(key_file=key_file())
    scene.deliver(scene.forge(datagrams.ABORT, body=bytes(32) + b"forged"))
    assert str(scene.far.cause).endswith("aborted the connection")


@pytest.mark.parametrize("size", [1000, 1028])
def test_a_close_outlasts_its_grace_while_a_large_datagram_is_repaired_in_pieces(size):
    scene = Scene(Faults(delay=500e-6, bandwidth=125_000), mtu=65535)
    sends = [send(scene.near, bytes(size)) for _ in range(1000)]
    scene.wait(lambda: all(each.done for each in sends))
    command(scene.near.close, 3.0, "")
    scene.wait(lambda: scene.near.ended)
    assert scene.near.loss is None
    assert [len(scene.read(scene.far)) for _ in sends] == [size] * len(sends)
