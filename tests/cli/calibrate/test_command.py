import contextlib
import json
import re
import socket

import aioucx
from aioucx.cli.calibrate import pingpong


def test_the_printed_lines_work_as_settings(run_command, monkeypatch, tmp_path):
    result = run_command("calibrate", "--rounds", 1, "--plot", tmp_path / "lines.svg")
    assert result.returncode == 0
    script = [line for line in result.stdout.splitlines() if not line.startswith("#")]
    for line in script:
        monkeypatch.setenv(*re.fullmatch(r"export (\w+)=(\S+)", line).groups())
    config = aioucx.Config()
    assert config.eager_overhead > 0 and config.eager_bandwidth > 0
    assert config.rndv_overhead > 0 and config.rndv_bandwidth > 0
    assert "rendezvous, measured" in (tmp_path / "lines.svg").read_text()


def two_free_ports():
    while True:
        with (
            socket.socket(type=socket.SOCK_DGRAM) as first,
            socket.socket(type=socket.SOCK_DGRAM) as second,
            contextlib.suppress(OSError),
        ):
            first.bind(("127.0.0.1", 0))
            port = first.getsockname()[1]
            second.bind(("127.0.0.1", port + 1))
            return port


def test_it_measures_against_a_server_up_to_the_largest_eager_size(
    run_command, start_command, monkeypatch
):
    monkeypatch.setenv("AIOUCX_RECV_BUDGET", "32 MiB")
    port = two_free_ports()
    server = start_command("calibrate", "--serve", "--bind", "127.0.0.1", "-p", port)
    assert "Waiting" in server.stderr.readline()
    result = run_command("calibrate", "127.0.0.1", "-p", port, "--rounds", 1, "--json")
    document = json.loads(result.stdout)
    assert [entry["size"] for entry in document["times"]] == [1 << n for n in range(22)]
    assert aioucx.Config(**document["settings"]).eager_bandwidth > 0
    assert server.wait() == 0


async def test_each_endpoint_keeps_to_its_protocol():
    async with pingpong.echo_endpoints(pingpong.forced_configs(aioucx.Config())) as endpoints:
        await pingpong.measure(endpoints, [1, pingpong.eager_sizes(endpoints[0])[-1]], rounds=1)
        eager, rendezvous = (endpoint.stats() for endpoint in endpoints)
    assert eager.eager_sends > 0 == eager.rndv_sends
    assert rendezvous.rndv_sends > 0 == rendezvous.eager_sends


def test_a_plot_that_cannot_be_written_is_refused_before_measuring(run_command, tmp_path):
    for path in (tmp_path / "missing/lines.png", tmp_path / "lines.txt"):
        result = run_command("calibrate", "--plot", path)
        assert (result.returncode, result.stdout) == (2, "")
        assert "--plot" in result.stderr
