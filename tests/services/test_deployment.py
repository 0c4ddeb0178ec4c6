"""The program and the commands of the page on deployment work as it says."""

import asyncio
import json
import os
import re
import shlex
import signal
import socket
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import httpx
import pytest

import aioucx
from tests import certificates
from tests.services.conftest import kill

PAGE = (Path(__file__).parents[2] / "docs/how-to/deploy.md").read_text()
BLOCKS = dict(re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', PAGE, re.DOTALL | re.MULTILINE))


def free_port(kind):
    with socket.socket(socket.AF_INET, kind) as holder:
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


@pytest.fixture
def start(cleanup, tmp_path):
    """Starts the last line of a block, on loopback and on the given ports."""
    (tmp_path / "shop.py").write_text(BLOCKS["shop.py"])
    variable, key_file = re.search(r"export (\w+)=(\S+)", BLOCKS["Start"]).groups()
    (tmp_path / key_file).symlink_to(certificates.key_file())

    async def start(title, port, metrics_port=0):
        line = BLOCKS[title].splitlines()[-1].replace("0.0.0.0", "127.0.0.1")
        line = re.sub(
            "9000|910[01]", lambda old: str(port if old[0] == "9000" else metrics_port), line
        )
        program, *arguments = shlex.split(line.replace("2s", "20s"))
        command = sys.executable, *(["-m", program] if program == "aioucx" else []), *arguments
        environment = os.environ | {variable: key_file}
        process = await asyncio.create_subprocess_exec(
            *command, cwd=tmp_path, env=environment, stdout=PIPE
        )
        cleanup.push_async_callback(kill, process)
        return process

    return start


async def test_the_service_is_checked_scraped_inspected_and_stopped(start, network):
    port, metrics_port = free_port(socket.SOCK_DGRAM), free_port(socket.SOCK_STREAM)
    server, check = await start("Start", port, metrics_port), await start("Check", port)
    assert json.loads(await check.stdout.read()) == {"pid": server.pid}
    assert await check.wait() == 0
    with pytest.raises(aioucx.ConnectError, match="TLS"):
        await (await network.client(port)).call("price", "tea")
    client = await network.client(port, key_file=certificates.key_file())
    assert await client.call("price", "tea") == 2.5

    async with httpx.AsyncClient(trust_env=False, verify=False) as http:
        metrics = (await http.get(f"http://127.0.0.1:{metrics_port}/metrics")).text
    assert re.search(r'^aioucx_rpc_server_calls_total\{method="price".*\} 1.0$', metrics, re.M)
    for name in set(re.findall(r"aioucx_rpc_server_\w+", PAGE)):
        assert f"\n{name}{{" in metrics

    server.send_signal(signal.SIGUSR1)
    assert (await server.stdout.readline()).startswith(b"RPC at 127.0.0.1")
    server.terminate()
    assert await server.wait() == 0


async def test_a_second_process_shares_the_port_and_outlives_the_first(start, network):
    async def serving():
        client = await network.client(port, key_file=certificates.key_file())
        return (await client.call("health"))["pid"]

    port = free_port(socket.SOCK_DGRAM)
    first, second = await start("Start", port), await start("Another", port)
    seen = set()
    while seen != {first.pid, second.pid}:
        seen.add(await serving())
        await asyncio.sleep(0.02)
    first.terminate()
    assert await first.wait() == 0
    assert await serving() == second.pid
