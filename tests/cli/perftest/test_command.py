import csv
import json
import os
import signal
import socket

import psutil
import pytest

import aioucx
from aioucx.cli.options import parse_sizes


def test_a_loopback_run_prints_a_final_line_for_each_size(run_command):
    children = set(psutil.Process().children())  # Dask leaves multiprocessing's resource tracker
    result = run_command("perftest", "-l", "-t", " Tag_BW", "-s", "1k..4k", "--duration", "10ms")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("compiled " if aioucx.COMPILED else "plain Python ")
    rows = [line.split() for line in result.stdout.splitlines()[2:]]
    assert [row[:2] for row in rows] == [["Final:", size] for size in ("1024", "2048", "4096")]
    assert set(psutil.Process().children()) <= children


def test_json_is_all_that_goes_to_stdout(run_command, monkeypatch):
    monkeypatch.setenv("UCX_RNDV_TRESH", "1")
    result = run_command("perftest", "-l", "-n", 50, "-w", 0, "--json")
    document = json.loads(result.stdout)
    assert (document["version"], document["test"]) == (1, "tag_lat")
    assert document["compiled"] is aioucx.COMPILED
    assert [(row["size"], row["iterations"]) for row in document["results"]] == [(8, 50)]
    assert "did you mean UCX_RNDV_THRESH" in result.stderr


def test_a_server_serves_one_client_and_ends(run_command, start_command):
    server = start_command("perftest", "--bind", "127.0.0.1", "-p", 0)
    port = server.stderr.readline().split()[-1]
    result = run_command("perftest", "localhost", "-p", port, "-s", "8,1k", "-n", 20, "-v")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [(row["size"], row["iterations"]) for row in rows] == [("8", "20"), ("1024", "20")]
    assert server.communicate() == ("", "")
    assert server.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-l -t tag_latency", "expected one of"),
        ("-l -s 8x", "expected a size"),
        ("-l -s 1,024", "write 1024, not 1,024"),
        ("-l -s 8..1,048,576", "starts with 0"),
        ("-l --duration inf", "expected a time"),
        ("-l -s 1m..1k", "smaller size"),
        ("-l -s 1t", "max_message_size"),
        ("-l -n 0", "-n"),
        ("-l -t ucp_fadd -s 16", "-s 4 or -s 8"),
        ("-l -t stream_bw -s 0", "-s 1 or more"),
        ("-l -t tag_lat -O 2", "-O must be 1"),
        ("-l -t tag_bw -O 0", "-O must be from 1"),
        ("-l -t ucp_get -U", "-U is for the tag tests"),
        ("-l -c first", "CPU numbers"),
        ("-l -c 99999", "cannot run on CPU 99999"),
        ("-l -v --json", "not both"),
        ("-l localhost", "not both"),
    ],
)
def test_a_wrong_argument_is_an_error_that_names_the_cause(run_command, arguments, cause):
    result = run_command("perftest", *arguments.split())
    assert result.returncode != 0 and result.stdout == ""
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("typed", "sizes", "warns"),
    [("65,536", [65, 536], True), ("64,128,256", [64, 128, 256], False), ("'8,0'", [8, 0], False)],
)
def test_a_list_that_looks_like_one_size_gets_a_warning(typed, sizes, warns, capfd):
    assert parse_sizes(typed) == sizes
    assert ("for one size, write" in capfd.readouterr().err) == warns


def test_a_run_takes_infinite_time_outs(run_command, monkeypatch):
    for name in "CONNECT_TIMEOUT", "KEEPALIVE", "PEER_TIMEOUT":
        monkeypatch.setenv(f"AIOUCX_{name}", "inf")
    result = run_command("perftest", "-l", "-n", 10)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_port_in_use_is_an_error_that_names_it(run_command):
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        result = run_command("perftest", "--bind", "127.0.0.1", "-p", port)
    assert result.returncode == 1
    assert str(port) in result.stderr and "in use" in result.stderr


def test_a_sweep_doubles_and_keeps_both_ends():
    assert parse_sizes("0..4, 100..300, 1k") == [0, 1, 2, 4, 100, 200, 300, 1024]


@pytest.fixture
def running(start_command):
    """A long loopback test that has begun, and its server."""
    command = start_command("perftest", "-l", "-n", 10**7)
    assert "latency" in command.stdout.readline()
    (server,) = psutil.Process(command.pid).children()
    return command, server


def test_ctrl_c_leaves_no_child_and_no_traceback(running):
    command, server = running
    os.killpg(command.pid, signal.SIGINT)
    assert command.communicate()[1] == ""
    assert command.returncode == 130
    assert not server.is_running()


def test_a_killed_command_takes_its_child_along(running):
    command, _ = running
    command.kill()
    command.communicate(timeout=10)  # the pipes end only when the child has let go of them too


def test_a_dead_child_is_reported(running):
    command, server = running
    server.kill()
    assert f"error: the server (pid {server.pid}) died of signal 9" in command.communicate()[1]
    assert command.returncode == 1
