"""`aioucx trace` opens what a worker wrote, however that ended."""

import asyncio
import json
import signal
import subprocess
import sys

import pytest

import aioucx
from aioucx.testing import Relay

KILLED = """
import asyncio, os, aioucx

async def main():
    listener = await aioucx.listen()
    ep = await aioucx.connect("127.0.0.1", listener.port, config=aioucx.Config(trace="."))
    await ep.send(b"last words")
    await ep.flush()
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""
# As the first release to write traces wrote it.
VERSION_1 = b"""\
{"format":"aioucx-trace","version":1,"worker":"10.0.0.1:4000","started":1790000000.5}
{"t":0.001,"event":"open","uid":"00000000000000ab","peer":"10.0.0.2:5000","tls":false}
{"t":0.002,"event":"send","uid":"00000000000000ab","kind":"DATA","count":3,"size":4000,\
"epoch":0,"ack":1,"lease":0,"psn":1}
{"t":0.002,"event":"send_frame","uid":"00000000000000ab","kind":"EAGER","count":2,\
"channel":"tagged","tag":"0x1f","size":3884}
{"t":0.002,"event":"state","uid":"00000000000000ab","window":19200,"credit":9,"unread":0,"rtt":0.01}
{"t":0.5,"event":"count","uid":"00000000000000ab","name":"retransmits"}
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The trace of a sender on a lossy path, and its counters."""
    directory = tmp_path_factory.mktemp("traces")

    async def record():
        config = aioucx.Config(trace=directory, mtu=1500)
        async with (
            await aioucx.listen() as listener,
            Relay("127.0.0.1", listener.port, loss="5%") as relay,
            await aioucx.connect(relay.host, relay.port, config=config) as client,
        ):
            server = await listener.accept()
            await asyncio.gather(client.send_sync(bytes(300_000)), server.recv())
            await client.reset()
        return client

    client = asyncio.run(record())
    return next(directory.iterdir()), client


@pytest.fixture
def written(tmp_path):
    def write(data):
        (path := tmp_path / "trace.jsonl").write_bytes(data)
        return path

    return write


def test_the_summary_agrees_with_the_counters(run_command, recorded):
    path, client = recorded
    [connection] = json.loads(run_command("trace", path, "--json").stdout)["connections"]
    assert (connection["uid"], connection["epochs"]) == (f"{client.uid:016x}", 2)
    assert connection["counts"]["retransmits"] == client.stats().retransmits > 0
    assert connection["sent"]["bytes"] > 300_000
    text = run_command("trace", path.parent).stdout
    assert "to the worker's close" in text
    assert f"{client.stats().retransmits} retransmits" in text


def test_it_draws_psns_losses_window_credit_and_epochs(run_command, recorded, tmp_path):
    assert run_command("trace", recorded[0], "--plot", tmp_path / "plot.svg").returncode == 0
    drawn = (tmp_path / "plot.svg").read_text()
    for label in "PSN", "lost, sent again", "congestion window", "send credit", "epoch 1":
        assert label in drawn


def test_events_are_listed_for_a_connection_and_a_span(run_command, written):
    flags = "--events", "--uid", "0000", "--start", "2ms", "--end", "0.1"
    lines = run_command("trace", written(VERSION_1), *flags).stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["send", "send_frame", "state"]


def test_version_1_keeps_opening(run_command, written):
    assert run_command("trace", written(VERSION_1)).stdout.splitlines()[1:] == [
        "Connection to 10.0.0.2:5000, uid 00000000000000ab, 1 epoch",
        "  sent 3 datagrams, 3.91 KiB; frames: 2 EAGER",
        "  received 0 datagrams, 0 B",
        "  round trip 10 ms to 10 ms, window up to 18.8 KiB",
        "  counted: 1 retransmits",
    ]


def test_the_trace_of_a_killed_process_has_its_last_events(run_command, tmp_path):
    assert (
        subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    text = run_command("trace", tmp_path).stdout
    assert "was killed" in text
    assert "1 EAGER" in text


def test_a_trace_opens_wherever_it_was_cut(run_command, written):
    for end in range(VERSION_1.index(b"\n"), len(VERSION_1), 13):
        result = run_command("trace", written(VERSION_1[:end]))
        assert (result.returncode, result.stderr) == (0, "")


def test_damaged_lines_are_skipped_and_counted(run_command, written):
    damage = (
        b'\xff\x00\n[1]\n{"t":"x","event":"send"}\n{"t":1,"event":"send"}\n{"t":NaN,"event":""}\n'
    )
    result = run_command("trace", written(VERSION_1 + damage))
    assert (result.returncode, result.stderr) == (0, "warning: skipped 5 damaged lines\n")


def test_a_peers_text_stays_text(run_command, written, tmp_path):
    text = "[red]$\\x$\n\x1b[2J"
    events = [
        {"t": 1, "event": "open", "uid": "00000000000000ab", "peer": text},
        {"t": 1, "event": "close", "uid": "00000000000000ab", "cause": text},
    ]
    path = written(VERSION_1 + "".join(f"{json.dumps(each)}\n" for each in events).encode())
    for flags in ("--events",), ("--plot", tmp_path / "plot.png"):
        result = run_command("trace", path, *flags)
        assert result.returncode == 0
        assert result.stdout.count(r"[red]$\\x$\n\x1b[2J") == 2


def test_text_that_does_not_fit_the_locale_is_escaped(start_command, written, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    event = b'{"t":1,"event":"close","uid":"00000000000000ab","cause":"caf\\u00e9"}\n'
    output, errors = start_command("trace", written(VERSION_1 + event)).communicate()
    assert errors == "" and r"closed: caf\xe9" in output


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (b"", (), "is not a trace"),
        (b"\x89PNG", (), "is not a trace"),
        (VERSION_1.replace(b'"version":1', b'"version":2'), (), "of version 2"),
        (VERSION_1, ("--uid", "ff"), "fits 0 connections"),
        (VERSION_1, ("--start", "2", "--end", "1"), "later than --end"),
    ],
)
def test_bad_input_gets_its_cause(run_command, written, data, flags, cause):
    result = run_command("trace", written(data), *flags)
    assert result.returncode == 1
    assert cause in result.stderr
