import asyncio
import dataclasses
import json
import subprocess
import sys
from importlib.metadata import version

import pytest

import aioucx
from aioucx.cli.info import advise
from aioucx.config import SETTINGS


def test_python_m_prints_the_version_without_loading_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "aioucx", "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"aioucx {version('aioucx')}\n"
    assert "typer" in result.stderr and "matplotlib" not in result.stderr


def test_with_no_flag_info_shows_everything(run_command):
    result = run_command("info")
    text = " ".join(result.stdout.split())
    assert result.returncode == 0
    assert all(word in text for word in (version("aioucx"), "GSO", "eager-single", "..inf"))
    assert all(name in text and setting.doc in text for name, setting in SETTINGS.items())


@pytest.mark.parametrize(("compiled", "name"), [(True, "compiled"), (False, "plain Python")])
def test_info_names_the_build(run_command, monkeypatch, compiled, name):
    monkeypatch.setattr(aioucx, "COMPILED", compiled)
    text = run_command("info", "-v").stdout
    assert f"build    {name}\n" in text
    assert ("C compiler" in text) != compiled
    assert (
        json.loads(run_command("info", "-v", "--json").stdout)["versions"]["compiled"] is compiled
    )


def test_documentation_comes_only_with_f(run_command):
    assert "spares" not in run_command("info", "-c").stdout
    assert "spares" in run_command("info", "-cf").stdout


def test_each_setting_names_its_source(run_command, monkeypatch):
    monkeypatch.setenv("UCX_RNDV_THRESH", "8k")
    monkeypatch.setenv("UCX_RNDV_PERF_DIFF", "5")
    monkeypatch.setenv("AIOUCX_RNDV_PERF_DIFF", "7")
    settings = json.loads(run_command("info", "-c", "--json").stdout)["settings"]
    shown = {name: (entry["value"], entry["source"]) for name, entry in settings.items()}
    assert shown["rndv_thresh"] == (8192, "UCX_RNDV_THRESH")
    assert shown["rndv_perf_diff"] == (7, "AIOUCX_RNDV_PERF_DIFF")
    assert shown["keepalive"] == (2, "default")


def test_a_mistyped_variable_gets_a_warning_beside_clean_json(run_command, monkeypatch):
    monkeypatch.setenv("AIOUCX_RNDV_TRESH", "8k")
    result = run_command("info", "--json")
    assert json.loads(result.stdout)["version"] == 1
    assert "AIOUCX_RNDV_TRESH sets nothing; did you mean AIOUCX_RNDV_THRESH?" in result.stderr


def test_an_infinite_time_out_is_valid_json(run_command, monkeypatch):
    monkeypatch.setenv("AIOUCX_PEER_TIMEOUT", "inf")
    settings = json.loads(run_command("info", "-c", "--json").stdout)["settings"]
    assert settings["peer_timeout"]["value"] == "inf"


def test_an_ambiguous_rate_is_an_error_with_both_choices(run_command, monkeypatch):
    monkeypatch.setenv("AIOUCX_EAGER_BANDWIDTH", "10gb/s")
    result = run_command("info", "-c")
    assert result.returncode == 1
    assert "write 10Gbit/s for bits, or 10GB/s for bytes" in result.stderr


def test_a_bad_variable_is_an_error_of_one_line(run_command, monkeypatch):
    monkeypatch.setenv("AIOUCX_MTU", "[/bold]")
    result = run_command("info")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: mtu='[/bold]' (from AIOUCX_MTU): expected a size")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("mtu", ["auto", "1500"])
def test_the_table_for_this_host_is_that_of_a_real_endpoint(run_command, monkeypatch, mtu):
    async def real_table():
        async with (
            await aioucx.listen() as listener,
            await aioucx.connect("127.0.0.1", listener.port) as ep,
        ):
            await (await listener.accept()).send(b"")
            await ep.recv()
            return [dataclasses.asdict(row) for row in ep.protocol_table()]

    monkeypatch.setenv("AIOUCX_MTU", mtu)
    tables = json.loads(run_command("info", "-t", "--json").stdout)["protocol_tables"]
    assert tables["same_host"]["ranges"] == asyncio.run(real_table())


def test_advice_comes_only_where_the_kernel_falls_short():
    config = aioucx.Config(socket_buffer="4 MiB")
    ample = aioucx.SocketFeatures(True, True, True, 8 << 20, 8 << 20)
    assert advise(ample, config) == []
    (advice,) = advise(dataclasses.replace(ample, receive_buffer=425_984), config)
    assert "receive buffer" in advice and "=4194304" in advice
    assert len(advise(dataclasses.replace(ample, gro=False, error_queue=False), config)) == 2
