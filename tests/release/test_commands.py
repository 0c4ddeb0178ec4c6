"""A release's commands work against today's, and every key of their JSON is still there."""

import json

import pytest

from tests.cli.calibrate.test_command import two_free_ports

HOST = "127.0.0.1"
PERFTESTS = [
    *(f"{kind}_{figure}" for kind in ("tag", "tag_sync", "stream") for figure in ("lat", "bw")),
    *("ucp_am_lat", "ucp_am_bw", "ucp_put_lat", "ucp_put_bw", "ucp_get"),
]
ATOMIC_PERFTESTS = ["ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"]


def keys(value, path=""):
    """The path of every key, with the value of `version`, which names the layout."""
    if isinstance(value, list):
        return set().union(*(keys(item, f"{path}[]") for item in value))
    if isinstance(value, dict):
        return {path}.union(*(keys(item, f"{path}.{key}") for key, item in value.items()))
    return {f"{path}={value}" if path == ".version" else path}


def run_between(client, server, serve, ask):
    """Run a client's command against a server's, and return the client's JSON."""
    client, server = client.program("command"), server.program("command")
    server.request(*serve, "--bind", HOST)
    port = next(filter(str.isdecimal, server.wait_for("Waiting for a client").split()))
    client.request(*ask, HOST, "-p", port, "--json")
    document = json.loads(client.result())
    server.result()
    return document


@pytest.mark.parametrize(
    "options",
    [
        *(f"-t {test} -s 8,300k" for test in PERFTESTS),
        *(f"-t {test} -s 4,8" for test in ATOMIC_PERFTESTS),
        "-t tag_bw -s 8,300k -U",
        "-t tag_bw -s 8,300k -O 4",
    ],
)
def test_perftest_runs_between_versions(client_and_server, options):
    ask = f"perftest -V -n 5 -w 1 {options}".split()
    document = run_between(*client_and_server, ["perftest", "-p", 0], ask)
    assert [row["iterations"] for row in document["results"]] == [5, 5]


def test_calibrate_runs_between_versions_and_keeps_its_keys(release, today):
    old, new = (
        run_between(
            *pair, ["calibrate", "--serve", "-p", two_free_ports()], ["calibrate", "--rounds", 1]
        )
        for pair in ((release, today), (today, release))
    )
    assert ".times[].rndv_seconds" in keys(old)
    assert keys(old) - keys(new) == set()


@pytest.mark.parametrize(
    "command",
    [
        "info",
        "info -cf",
        "perftest -l -n 5",
        "incast --senders 1 --stall 50ms --duration 200ms --modes credit",
    ],
)
def test_json_keeps_its_keys(release, today, command):
    programs = release.program("command"), today.program("command")
    for program in programs:
        program.request(*command.split(), "--json")
    old, new = (keys(json.loads(program.result())) for program in programs)
    assert len(old) > 5
    assert old - new == set()
