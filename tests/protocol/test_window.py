import pytest

from aioucx.engine.observe.snapshots import connection_stats
from aioucx.errors import PeerLostError
from aioucx.wire import datagrams, frames
from tests.simulation import pools
from tests.simulation.scene import Scene, post, send, take


def send_many(connection, count):
    return [send(connection, b"%d" % n) for n in range(count)]


def test_the_window_counts_messages_and_asks_softly_at_half_and_hard_at_a_quarter():
    scene = Scene(flow_control="window", fc_wnd_size=16)
    asked = {}
    for size in range(16):
        assert send(scene.near, bytes(size * 1000)).done
        stats = connection_stats(scene.near)
        asked[stats.fc_wnd] = stats.tx_soft_req, stats.tx_hard_req, stats.no_cred
    assert [asked[left] for left in (9, 8, 5, 4, 1, 0)] == [
        (0, 0, 0),
        (1, 0, 0),
        (1, 0, 0),
        (1, 1, 0),
        (1, 1, 0),
        (1, 1, 1),
    ]
    assert not send(scene.near, b"").done


def test_a_soft_request_is_granted_only_on_the_next_message_back():
    scene = Scene(flow_control="window", fc_wnd_size=16)
    send_many(scene.near, 8)
    scene.run()
    assert (scene.client.stats().fc_wnd, scene.server.stats().rx_soft_req) == (8, 1)
    send(scene.far, b"reply")
    scene.run()
    client, server = scene.client.stats(), scene.server.stats()
    assert (client.fc_wnd, client.rx_grant, server.tx_grant, server.tx_pure_grant) == (16, 1, 1, 0)


def test_a_hard_request_gets_a_whole_window_although_the_queue_is_nearly_full():
    scene = Scene(flow_control="window", fc_wnd_size=16, rx_queue_len=13)
    send_many(scene.near, 12)
    scene.run()
    client, server = scene.client.stats(), scene.server.stats()
    assert (server.rx_hard_req, server.tx_pure_grant, client.rx_pure_grant) == (1, 1, 1)
    assert (client.fc_wnd, client.rnr_naks) == (16, 0)
    send_many(scene.near, 2)
    scene.wait(lambda: scene.client.stats().rnr_naks)


@pytest.mark.parametrize("flow_control", ["window", "none"])
def test_a_refused_message_is_tried_again_after_each_pause_and_nothing_is_lost(flow_control):
    scene = Scene(flow_control=flow_control, rx_queue_len=4, rnr_timeout="10ms")
    send_many(scene.near, 30)
    scene.run(0.995)
    assert 95 <= scene.client.stats().rnr_naks == scene.server.stats().rnr_naks <= 100
    assert [scene.read(scene.far) for _ in range(30)] == [b"%d" % n for n in range(30)]


def test_the_receive_queue_is_shared_by_all_endpoints():
    scene = Scene(flow_control="window", rx_queue_len=4)
    near, far = scene.connect()
    send_many(scene.near, 4)
    scene.run(0.01)
    send(near, b"refused at first")
    scene.wait(lambda: near.counters["rnr_naks"])
    scene.read(scene.far)
    scene.run(0.01)
    assert far.session.receiver.has_unread


def test_a_limited_number_of_retries_ends_in_an_error_that_names_it():
    scene = Scene(flow_control="window", rx_queue_len=1, rnr_retry_count=3)
    send_many(scene.near, 2)
    scene.wait(lambda: scene.near.ended)
    assert isinstance(scene.near.loss, PeerLostError)
    assert "rnr_retry_count=3" in str(scene.near.loss)
    assert scene.client.stats().rnr_naks == 4


def test_a_withdrawal_behind_a_refused_message_still_frees_its_receive():
    scene = Scene(flow_control="window", rx_queue_len=1)
    withdrawn = send(scene.near, b"withdrawn", sync=True)
    scene.run(0.01)
    scene.client.freeze()
    receive = post(scene.far)
    send_many(scene.near, 2)
    scene.near.session.sender.cancel(withdrawn)
    scene.client.thaw()
    assert take(scene.finish(receive, within=1)) == b"0"


def test_an_announcement_that_pays_with_a_slot_of_credit_is_not_taken():
    scene = Scene(flow_control="window")
    header = frames.FRAME.pack(frames.RTS | frames.SLOT | frames.DEFERRED, 16, 0)
    scene.deliver(scene.forge(datagrams.DATA, 1, body=header + frames.ANNOUNCEMENT.pack(1, 10)))
    assert isinstance(scene.far.cause, PeerLostError)
    pools.check_whole(scene.server)
