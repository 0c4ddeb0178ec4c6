"""The log tells the life of a connection, and no peer can flood it."""

import logging
import subprocess
import sys
import time

import pytest

import aioucx
from aioucx.runtime import log
from tests.aio.messages import LARGE, transfer


@pytest.fixture(autouse=True)
def every_level(caplog):
    caplog.set_level(logging.DEBUG, "aioucx")


async def test_a_connections_life_is_logged_with_its_peer_and_epoch(make_pair, caplog):
    client, server = await make_pair()
    await client.reset()
    server.abort()
    await client.wait_closed()
    records = [each for each in caplog.records if each.worker == f"127.0.0.1:{client.worker.port}"]
    events = [(each.levelname, each.message.split()[0], each.epoch[-2:]) for each in records]
    assert events == [
        ("INFO", "connected", ".0"),
        ("INFO", "reset", ".1"),
        ("WARNING", "peer", ".1"),
    ]
    assert {each.peer for each in records} == {f"127.0.0.1:{server.worker.port}"}
    assert "aborted" in records[-1].cause


async def test_traffic_is_not_logged_even_under_faults(make_relayed_pair, caplog):
    client, server, relay = await make_relayed_pair()
    relay.configure(loss="5%", duplicate="5%", reorder="5%")
    caplog.clear()
    await transfer(client, server, bytes(LARGE))
    assert not caplog.records


async def test_a_flood_of_events_is_cut_short_and_then_summed_up(pair, caplog, monkeypatch):
    def resets():
        return [each for each in caplog.records if "reset the endpoint" in each.message]

    client, _ = pair
    for _ in range(100):
        await client.reset()
    assert len(resets()) == log.MAX_EVENTS
    later = time.monotonic() + log.PERIOD
    for ep in pair:
        monkeypatch.setattr(ep._driver._log, "_clock", lambda: later)
    await client.reset()
    assert resets()[-1].suppressed == 100 - log.MAX_EVENTS


async def test_a_peers_text_cannot_forge_a_line(api, make_worker, caplog):
    listener = make_worker().listen(screen=lambda _: "no\nERROR \x1b[31m%s")
    with pytest.raises(aioucx.ConnectError, match="no") as caught:
        await api.connect("127.0.0.1", listener.port)
    assert caplog.messages
    assert all(text.isprintable() for text in (str(caught.value), *caplog.messages))


async def test_both_ends_log_the_same_uid(make_pair, caplog):
    client, _ = await make_pair()
    assert [each.uid for each in caplog.records] == [f"{client.uid:016x}"] * 2


@pytest.mark.parametrize(("level", "imports"), [("WARNING", "[]"), ("INFO", "['aside']")])
def test_the_loop_never_waits_for_the_import_of_structlog_or_rich(level, imports):
    program = """
import asyncio, logging, sys, threading

def note(event, arguments):
    if event == "import" and arguments[0] in ("structlog", "rich"):
        places.add("loop" if threading.current_thread() is threading.main_thread() else "aside")

places = set()
sys.addaudithook(note)
logging.basicConfig(level=sys.argv[1])
import aioucx

async def main():
    async with await aioucx.listen() as listener:
        async with await aioucx.connect("127.0.0.1", listener.port) as ep:
            await ep.send(b"x")
            await (await listener.accept()).recv()

asyncio.run(main())
print(sorted(places))
"""
    result = subprocess.run([sys.executable, "-c", program, level], capture_output=True, text=True)
    assert result.stdout == f"{imports}\n"
    assert ("connected" in result.stderr) == (level == "INFO")
