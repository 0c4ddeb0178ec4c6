"""A snapshot shows blocked threads and futures."""

import pytest

from aioucx.engine.observe import waits
from tests.aio.waiting import block_until


def test_a_wrong_tag_shows_for_a_blocked_call_and_for_a_future(pair, aside):
    client, server = pair
    send, receive = client.isend(bytes(1_000_000), 0x1F), aside(server.recv, 0x2A)
    block_until(lambda: "recv(tag=0x2a) has waited" in str(server.worker.inspect()))
    block_until(lambda: "what is unread has tag 0x1f" in str(server.inspect()))
    assert "send(tag=0x1f) of 1000000 bytes" in str(client.worker.inspect())
    assert send.cancel()
    client.send(b"x", 0x2A)
    receive.result(20)
    assert client.worker.inspect().waiting_count == server.worker.inspect().waiting_count == 0


def test_a_call_that_timed_out_is_gone(pair):
    with pytest.raises(TimeoutError):
        pair[0].recv(timeout=0.001)
    assert not pair[0].inspect().waiting


def test_a_long_wait_is_logged(make_pair, monkeypatch, caplog):
    monkeypatch.setattr(waits, "LONG_WAIT", 0.05)
    monkeypatch.setattr(waits, "SWEEP_INTERVAL", 0.02)
    client, _ = make_pair(rndv_thresh="1k")
    client.isend(bytes(2000), 0x1F)
    block_until(lambda: "send(tag=0x1f)" in caplog.text)
