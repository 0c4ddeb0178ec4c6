"""From a printed snapshot alone, a reader can name the cause of a stall."""

import asyncio
import dataclasses
import logging
import re

import pytest

import aioucx
from aioucx.engine.observe import inspector, waits
from tests.aio.waiting import cancel, started, until

LARGE = bytes(5_000_000)


@pytest.fixture
async def start():
    """As `started`, for a task that is cancelled after the test."""
    tasks = []

    async def start(coroutine):
        tasks.append(await started(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def shows(thing, pattern):
    await until(lambda: re.search(pattern, str(thing.inspect())))


async def flood(endpoint):
    while True:
        await endpoint.send(bytes(10_000), 7)


async def test_a_wrong_tag_shows_at_both_ends(pair, start):
    client, server = pair
    await start(client.send(LARGE, 0x1F))
    await start(server.recv(0x2A))
    await shows(server.worker, r"recv\(tag=0x2a\) has waited .* what is unread has tag 0x1f")
    await shows(server.worker, "unread: 1 message with tag 0x1f, 5000000 bytes")
    await shows(client.worker, r"send\(tag=0x1f\) of 5000000 bytes .* a receive at the peer")
    [call] = client.inspect().waiting
    assert (call.call, call.tag, call.size) == ("send", 0x1F, len(LARGE))
    await until(lambda: client.inspect().waiting[0].age > call.age + 0.01)
    assert f"{client.uid:016x}" in str(server.inspect())


async def test_a_workers_receive_shows_the_tags_that_it_passes_over(pair, start):
    client, server = pair
    await client.send(b"x", 0x31)
    await start(server.worker.recv(0x20, mask=0xF0))
    await shows(server.worker, r"worker.recv\(tag=0x20, mask=0xf0\) .* unread has tag 0x31")


async def test_a_full_budget_shows_at_both_ends(make_pair, start):
    client, server = await make_pair(recv_budget="256k")
    await start(flood(client))
    await shows(server.worker, r"(?s)recv_budget is full for 1 peer.*messages with tag 0x7")
    await shows(client.worker, r"send\(tag=0x7\) .* credit: the peer must read")


async def test_refusals_show_under_the_window_policy(make_pair, start):
    client, server = await make_pair(flow_control="window", rx_queue_len=4, rnr_timeout="10ms")
    await start(flood(client))
    await shows(server.worker, "its messages are refused")
    await shows(client.worker, r"send\(tag=0x7\) .* \(RNR NAK\)")


async def test_a_lossy_path_shows_at_both_ends(make_relayed_pair):
    client, server, relay = await make_relayed_pair(mtu=1500)
    relay.configure(loss="5%")
    await asyncio.gather(client.send_sync(bytes(1_000_000)), server.recv())
    share = re.search(r"the path loses datagrams: .* \((.*)%\)", str(client.worker.inspect()))
    assert 2 < float(share[1]) < 20
    assert "the path loses or reorders the peer's datagrams" in str(server.worker.inspect())


@pytest.mark.parametrize("call", ["send", "recv", "flush"])
async def test_a_silent_peer_shows_until_it_answers(make_relayed_pair, start, call):
    client, _, relay = await make_relayed_pair(keepalive="50ms")
    relay.partition()
    await client.send(b"request")
    await start(client.send(LARGE) if call == "send" else getattr(client, call)())
    await shows(client.worker, rf"(?s)peer has not answered for.*{call}\(.* does not answer")
    assert client.inspect().last_heard > waits.SILENCE
    relay.heal()
    await until(lambda: "answer" not in str(client.inspect()))


async def test_a_peer_that_fell_silent_after_its_ack_shows_by_the_keepalives(make_relayed_pair):
    client, _, relay = await make_relayed_pair(keepalive="20ms")
    await client.send(b"request")
    await client.flush()
    relay.partition()
    await shows(client, "the peer has not answered for")


async def test_a_healthy_endpoint_has_no_problems(pair, start):
    client, server = pair
    await asyncio.gather(client.send(bytes(100_000)), server.recv())
    await start(server.recv())
    await shows(server, r"recv\(\) has waited .* for the peer to send")
    snapshot = server.worker.inspect()
    assert not (snapshot.problems or snapshot.endpoints[0].problems or snapshot.endpoints[0].unread)
    with pytest.raises(dataclasses.FrozenInstanceError):
        snapshot.waiting_count = 0


async def test_every_kind_of_call_is_named(api, make_relayed_pair, start):
    client, server, relay = await make_relayed_pair()
    region = server.worker.map_memory(bytearray(8))
    relay.partition()
    calls = {
        "stream_recv": client.stream_recv(1),
        "stream_send": client.stream_send(LARGE),
        "put": client.put(b"x", region.key),
        "get": client.get(bytearray(1), region.key),
        "atomic": client.atomic("add", region.key, 0, 1),
        "flush": client.flush(),
        "wait_closed": client.wait_closed(),
    }
    if api is aioucx:
        calls["send_am"] = client.send_am(3, LARGE)
    for call in calls.values():
        await start(call)
    await until(lambda: {each.call for each in client.inspect().waiting} == calls.keys())
    await start(server.reset())
    await start(server.worker.connect(relay.host, relay.port))
    await shows(server.worker, rf"(?s)connect\(\) .* from 127.0.0.1:{relay.port}.*reset\(\)")


async def test_a_close_names_the_send_that_holds_it_up(pair, start):
    client, _ = pair
    await start(client.send(LARGE, 9))
    await start(client.close())
    await shows(client, r"(?s)closing: .*close\(\) .* a send with tag 0x9, which waits for a rece")


async def test_messages_that_lack_a_handler_or_a_stream_reader_show(api, pair):
    client, server = pair
    await client.stream_send(b"abc")
    await shows(server.worker, "1 write to the stream, 3 bytes")
    if api is aioucx:
        await client.send_am(12, b"x")
        await shows(server.worker, "(?s)1 write to the stream, 3 bytes.*for the handler of id 12")


async def test_a_call_that_has_ended_leaves_nothing_behind(pair):
    client, _ = pair
    task = await started(client.send(LARGE))
    await until(lambda: client.worker.inspect().waiting_count)
    await cancel(task)
    assert client.worker.inspect().waiting_count == 0


@pytest.mark.costly
async def test_the_one_stall_in_a_crowd_is_found_and_the_snapshot_is_bounded(make_worker, start):
    listener, worker = make_worker().listen(), make_worker()
    pairs = [
        (await worker.connect("127.0.0.1", listener.port), await listener.accept())
        for _ in range(3 * inspector.MAX_ENDPOINTS)
    ]
    for client, server in pairs:
        await start(client.recv())
        await start(server.recv(1))
    client, server = pairs[-2]
    for tag in range(100, 1100):
        await client.send(b"", tag)
    for _ in range(200):
        await start(client.recv())
    await start(client.send(LARGE, 0x1F))
    await until(lambda: server.inspect().unread_count == 1001)
    near, far = str(worker.inspect()), str(listener.worker.inspect())
    assert "send(tag=0x1f)" in near
    assert "and 192 more waiting calls" in near
    assert "with tag 0x64" in far
    assert "and 991 more unread messages" in far
    assert far.endswith("and 20 more endpoints")
    assert max(near.count("\n"), far.count("\n")) < 60


async def test_a_snapshot_may_be_taken_in_the_midst_of_a_command(pair):
    """As a signal handler would."""
    client, server = pair
    with client._driver.hold():
        assert "1 endpoint" in str(client._guard.run(client.worker.inspect))
    await asyncio.gather(client.send(b"still works"), server.recv())


async def test_a_cause_stays_one_line_of_text(pair):
    client, _ = pair
    client._driver.run_cleanup(client._connection.give_up, "no\n  ! forged \x1b[31m\u202e")
    text = str(client.inspect())
    assert r"no\n  ! forged \x1b[31m\u202e" in text
    assert all(line.isprintable() for line in text.split("\n"))


@pytest.fixture
def long_waits(monkeypatch, caplog):
    """Gives the calls that were logged, where a long wait is a short one."""
    monkeypatch.setattr(waits, "LONG_WAIT", 0.05)
    monkeypatch.setattr(waits, "SWEEP_INTERVAL", 0.02)
    caplog.set_level(logging.WARNING, "aioucx")
    return lambda: sorted(each.call for each in caplog.records if "waited long" in each.message)


async def test_a_long_wait_for_the_program_is_logged_once(long_waits, make_pair, start):
    client, server = await make_pair()
    await start(client.recv())
    await start(client.wait_closed())
    await start(client.send(LARGE, 0x1F))
    await start(server.recv(0x2A))
    await until(lambda: client.inspect().waiting and client.inspect().waiting[0].age > 0.3)
    await until(lambda: len(long_waits()) >= 2)
    receive, send = long_waits()
    assert re.fullmatch(r"recv\(tag=0x2a\) .* unread has tag 0x1f", receive)
    assert re.fullmatch(r"send\(tag=0x1f\) .* a receive at the peer that matches its tag", send)


@pytest.mark.costly
async def test_a_receive_is_not_logged_while_other_tags_flow_past(long_waits, make_pair, start):
    client, server = await make_pair()
    await start(server.recv(1))
    await client.send(b"", 2)
    while not server.inspect().waiting or server.inspect().waiting[0].age < 0.2:
        await client.send(b"", 2)  # so that one is always unread
        await client.flush()
        await server.recv(2)
    assert not long_waits()


async def test_calls_that_wait_for_the_path_hide_none_that_waits_for_the_program(
    long_waits, make_relayed_pair, make_worker, start, monkeypatch
):
    monkeypatch.setattr(waits, "MAX_ITEMS", 2)
    client, _, relay = await make_relayed_pair()
    other = await client.worker.connect("127.0.0.1", make_worker().listen().port)
    relay.partition()
    await client.send(b"x")
    for _ in range(5):
        await start(client.flush())
    await start(other.send(LARGE))
    await until(long_waits)
    assert [call[:4] for call in long_waits()] == ["send"]
