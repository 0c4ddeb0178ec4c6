"""What a worker's trace holds, and what it must not."""

import asyncio
import json
import logging
import os
import random
import sys
import threading
from pathlib import Path

import pytest

import aioucx
from aioucx.engine.observe.tracer import FrameFollower
from aioucx.testing import Direction
from aioucx.wire import frames
from tests.aio.waiting import block_until, until
from tests.certificates import key_file

pytestmark = pytest.mark.without_tls  # which hides the frames, and has a test of its own here

SECRET = b"a payload's text"


def read(directory, endpoint):
    [path] = directory.glob(f"aioucx-*-{endpoint.worker.port}-*.jsonl")
    header, *events = map(json.loads, path.read_text().splitlines())
    assert (header["format"], header["version"]) == ("aioucx-trace", 1)
    return events


def of(events, event, **fields):
    return [each for each in events if each["event"] == event and fields.items() <= each.items()]


@pytest.mark.usefixtures("each_socket")
async def test_both_ends_tell_the_same_story_under_faults(make_relayed_pair, tmp_path):
    client, server, relay = await make_relayed_pair(trace=tmp_path, mtu=1500, rndv_thresh="100k")
    relay.configure(loss="5%", reorder="5%", duplicate="5%")
    for tag, size in (1, 10), (2, 30_000), (0x1F, 500_000):
        await asyncio.gather(client.send(bytes(size), tag), server.recv())
    near, far = read(tmp_path, client), read(tmp_path, server)
    for events, way in (near, "send_frame"), (far, "recv_frame"):
        messages = [(e["kind"], e["tag"], e["size"]) for e in of(events, way) if "tag" in e]
        assert messages == [
            ("EAGER", "0x1", 10),
            ("EAGER", "0x2", 30_000),
            ("RTS", "0x1f", 500_000),
        ]
        assert sum(each["size"] for each in of(events, way, kind="CHUNK")) == 500_000
        assert [each["uid"] for each in of(events, "open")] == [f"{client.uid:016x}"]
        assert [each["t"] for each in events] == sorted(each["t"] for each in events)
    repeats = of(near, "send", kind="DATA", repeat=True)
    assert 0 < len(repeats) <= len(of(near, "count", name="retransmits"))
    assert len(of(near, "count", name="retransmits")) == client.stats().retransmits
    assert len({each["window"] for each in of(near, "state")}) > 1


async def test_a_stale_ack_shows_with_its_epoch_and_its_drop(make_relayed_pair, tmp_path):
    client, _, relay = await make_relayed_pair(trace=tmp_path)
    with relay.record() as recording:
        await client.send(b"old")
        await client.flush()
    await client.reset()
    relay.replay([each for each in recording if each.direction == Direction.TO_CLIENT][-1])
    await until(lambda: client.stats().stale_epoch_drops)
    events = read(tmp_path, client)
    drop = events.index(of(events, "count", name="stale_epoch_drops")[-1])
    assert of(events[:drop], "reset", epoch=1)
    assert of(events[:drop], "recv")[-1]["epoch"] == 0


async def test_it_holds_no_payload_key_or_connection_id(api, make_pair, tmp_path):
    client, server = await make_pair(trace=tmp_path)
    await client.send(SECRET)
    if api is aioucx:
        await client.send_am(1, SECRET, header=SECRET)
    with server.worker.map_memory(bytearray(100)) as region:
        await client.put(SECRET, region.key)
    text = "".join(path.read_text() for path in tmp_path.iterdir())
    assert "RMA_REQUEST" in text
    ids = [form.format(ep._connection.id) for ep in (client, server) for form in ("{}", "{:x}")]
    assert not any(each in text for each in ("payload", SECRET.hex(), region.key[-8:].hex(), *ids))


async def test_under_tls_it_holds_nothing_that_the_path_could_not_see(make_pair, tmp_path):
    client, server = await make_pair(trace=tmp_path, key_file=key_file())
    await asyncio.gather(client.send(SECRET, 0x1F), server.recv())
    for events in read(tmp_path, client), read(tmp_path, server):
        assert of(events, "open", tls=True) and of(events, "recv", kind="DATA")
        assert not {"tag", "credit", "unread"} & {name for each in events for name in each}


async def test_datagrams_that_share_a_payload_are_told_apart(make_worker, tmp_path):
    listener, worker = make_worker(trace=tmp_path).listen(), make_worker(trace=tmp_path)
    clients = [await worker.connect("127.0.0.1", listener.port) for _ in range(20)]
    await asyncio.gather(*(each.send(b"x", tag) for tag, each in enumerate(clients)))
    messages = [await listener.worker.recv() for _ in clients]
    for end, way in (clients[0], "send_frame"), (messages[0].endpoint, "recv_frame"):
        found = {(each["uid"], each["tag"]) for each in of(read(tmp_path, end), way, kind="EAGER")}
        assert found == {(f"{each.uid:016x}", hex(tag)) for tag, each in enumerate(clients)}


async def test_a_blocked_loop_does_not_hold_back_its_standbys_events(make_pair, tmp_path):
    client, server = await make_pair(trace=tmp_path, progress="thread")
    await client.send(b"x", 0x1F)
    [path] = tmp_path.glob(f"aioucx-*-{server.worker.port}-*.jsonl")
    block_until(lambda: '"0x1f"' in path.read_text())


@pytest.mark.costly
async def test_it_stops_at_its_limit_and_the_worker_goes_on(make_pair, tmp_path, caplog):
    client, server = await make_pair(trace=tmp_path, trace_limit="8k")
    for _ in range(200):
        await asyncio.gather(client.send(b"x"), server.recv())
    assert all(7000 < path.stat().st_size <= 8192 for path in tmp_path.iterdir())
    assert read(tmp_path, client)[-1]["event"] == "limit"
    assert sum("trace_limit" in message for message in caplog.messages) == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
async def test_a_full_disk_ends_only_the_trace(make_pair, tmp_path, caplog):
    caplog.set_level(logging.WARNING, "aioucx")
    client, server = await make_pair(trace=tmp_path)
    with open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), client._driver.trace._file.fileno())
    for _ in range(3):
        await asyncio.gather(client.send(b"x"), server.recv())
    [record] = caplog.records
    assert "No space left" in record.cause


async def test_a_close_ends_it_and_its_descriptor(make_pair, tmp_path):
    client, _ = await make_pair(trace=str(tmp_path / "made" / "here"))
    await client.worker.close()
    events = read(tmp_path / "made" / "here", client)
    assert [each["event"] for each in events[-2:]] == ["close", "end"]
    assert client._driver.trace._file.closed


async def test_a_directory_that_cannot_be_used_is_refused_and_frees_the_port(make_worker, tmp_path):
    (tmp_path / "file").touch()
    (first := make_worker()).abort()
    with pytest.raises(aioucx.ConfigError, match=r"trace=.*file.*cannot write there") as caught:
        make_worker(port=first.port, trace=tmp_path / "file")
    assert make_worker(port=first.port) and caught.value


@pytest.mark.parametrize("seed", range(20))
def test_frames_are_found_wherever_the_stream_is_cut(seed):
    dice, stream, written = random.Random(seed), bytearray(), []
    for tag in range(30):
        size = dice.choice([0, 1, 16, 100])
        if dice.random() < 0.5:
            stream += frames.FRAME.pack(frames.EAGER, size, tag) + dice.randbytes(size)
        else:
            stream += frames.FRAME.pack(frames.RTS, 16, tag) + frames.ANNOUNCEMENT.pack(tag, size)
        written.append((hex(tag), size))
    follower, found, at = FrameFollower(), [], 0
    while at < len(stream):
        found += follower.feed(stream, at, at := min(at + dice.randint(1, 40), len(stream)))
    assert [(each["tag"], each["size"]) for each in found] == written


async def test_without_a_trace_none_of_its_code_runs(make_worker):
    def note(frame, *_):
        files.add(Path(frame.f_code.co_filename).name)

    files, listener, worker = set(), make_worker().listen(), make_worker()
    sys.setprofile(note)
    threading.setprofile(note)
    try:
        client = await worker.connect("127.0.0.1", listener.port)
        await asyncio.gather(client.send(bytes(5_000_000)), (await listener.accept()).recv())
        await client.close()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert "worker.py" in files
    assert not files & {"tracer.py", "trace_file.py"}
