"""`aioucx call` against a server in a thread of this process."""

import asyncio
import json

import numpy as np
import pytest

from aioucx import rpc
from aioucx.services.blocking import LoopThread
from tests import certificates


class Methods:
    async def echo(self, *args, **kwargs):
        return args, kwargs, rpc.context().metadata

    async def odd(self):
        return {b"\xff": np.eye(2, dtype=int), (1, 2): float("nan"), 3: np.float32(0.5)}

    async def count(self, stop):
        for number in range(stop):
            yield {"n": number}

    async def fail(self):
        raise KeyError("\x1b[2Jgone")

    async def hang(self):
        await asyncio.Future()


@pytest.fixture
def serve():
    thread = LoopThread(methods := Methods(), "server")
    yield lambda **options: thread.enter(lambda: rpc.serve(methods, errors=[KeyError], **options))
    thread.close()


def test_arguments_and_results_are_json(serve, run_command):
    address = f" 127.0.0.1:{serve().port}"
    given = "tea", "-1.5", '"7"', '{"a": [null]}', "-k", "n=2", "-m", "user=007", "-t", "1 MIN"
    result = run_command("call", address, "echo", *given)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout) == [
        ["tea", -1.5, "7", {"a": [None]}],
        {"n": 2},
        {"user": "007"},
    ]
    odd = json.loads(run_command("call", address, "odd").stdout)
    assert odd == {"/w==": [[1, 0], [0, 1]], "[1, 2]": "NaN", "3": 0.5}
    assert run_command("call", address, "count", 2, "--stream").stdout == '{"n": 0}\n{"n": 1}\n'


def test_a_failure_has_a_status_and_a_cause(serve, run_command):
    address = f"127.0.0.1:{serve().port}"
    for arguments, status, cause in [
        ([address, "fail"], 1, "KeyError"),
        ([address, "nothing"], 1, "there is no method 'nothing'"),
        ([address, "count", 1], 1, "add --stream"),
        ([address, "hang", "-t", "0.3"], 1, "time"),
        ([address, "echo", 2**70], 1, "cannot hold"),
        ([address, "echo", "{a: 1}"], 2, "not JSON"),
        ([address, "echo", "--timeuot"], 2, "no such option"),
        ([address, "echo", "-k", "n"], 2, "NAME=VALUE"),
        ([address, "echo", "--ca", __file__], 1, "not a PEM file"),
        (["127.0.0.1", "echo"], 2, "a host and a port"),
    ]:
        result = run_command("call", *arguments)
        assert (result.returncode, result.stdout) == (status, ""), arguments
        assert cause in result.stderr and "\x1b" not in result.stderr


def test_a_server_that_is_gone_fails_within_the_time_out(run_command):
    thread = LoopThread(methods := Methods(), "server")
    port = thread.enter(lambda: rpc.serve(methods)).port
    thread.close()
    result = run_command("call", f"127.0.0.1:{port}", "echo", "-t", "0.3")
    assert result.returncode == 1


def test_it_shows_a_certificate_and_checks_the_servers(serve, run_command, tmp_path):
    port = serve(ssl=certificates.server_context(clients=True)).port
    certificates.authority().cert_pem.write_to_path(authority := tmp_path / "authority.crt")
    certificates.issue("ann").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "own.pem"
    )
    command = "call", f"localhost:{port}", "echo"
    assert run_command(*command, "--ca", authority, "--cert", own).stdout == "[[], {}, {}]\n"
    assert "certificate" in run_command(*command, "--cert", own).stderr
