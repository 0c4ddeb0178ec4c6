import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from aioucx.cli.incast.results import Latencies, jain_index

BRIEF = "--senders", 2, "--endpoints", 2, "--stall", "200ms", "--duration", "0.3s"
MANUAL = Path(__file__).parents[2] / "docs/topics/flow-control.md"


def test_json_has_each_modes_figures_and_the_plot_is_drawn(run_command, tmp_path):
    flags = "--size", "1 KiB", "--pace", "1000/s", "--budget", "1m", "--socket-buffer", "256k"
    flags += "--window", 64, "--rx-queue-len", 100, "--modes", " Credit,WINDOW , none"
    ran = run_command("incast", *BRIEF, *flags, "--json", "--plot", tmp_path / "incast.svg")
    assert ran.returncode == 0
    document = json.loads(ran.stdout)
    assert (document["version"], document["load"]["size"]) == (1, 1024)
    wanted = {"recv_budget": 2**20, "socket_buffer": 2**18, "fc_wnd_size": 64, "rx_queue_len": 100}
    assert wanted.items() <= document["settings"].items()
    credit, window, none = results = document["results"]
    assert [result["mode"] for result in results] == ["credit", "window", "none"]
    assert credit["rnr_naks"] == 0 < min(window["rnr_naks"], none["rnr_naks"])
    assert window["peak_queued_bytes"] < 200 * 1024 < credit["peak_queued_bytes"] <= 2**20
    for result in results:
        assert f"{result['mode']}, 0 s: 0 read" in ran.stderr
        assert len(result["endpoint_messages"]) == 4
        assert 0 < result["message_rate"] == result["goodput"] / 1024 < 1100
        assert 0 < result["latency_median"] <= result["latency_p99"] < 60
        assert result["samples"][-1]["messages"] <= sum(result["endpoint_messages"])
    assert "RNR NAKs so far" in (tmp_path / "incast.svg").read_text()


def test_the_table_has_a_row_for_each_figure_and_settings_come_from_variables(
    run_command, monkeypatch
):
    monkeypatch.setenv("AIOUCX_RECV_BUDGET", "2m")
    ran = run_command("incast", *BRIEF, "--size", 0, "--modes", "credit")
    assert ran.returncode == 0
    assert "budget: 2 MiB" in ran.stdout
    rows = dict(line.rsplit(maxsplit=1) for line in ran.stdout.splitlines()[-11:])
    assert rows["RNR NAKs"] == rows["Kernel drops"] == "0"
    assert "Sent in the stall (messages)" in rows
    assert 0.5 <= float(rows["Peak queued (MiB)"]) <= 2
    assert 0 < float(rows["Jain's fairness"]) <= 1


def test_a_frozen_receiver_stops_senders_within_a_window_where_none_runs_on(
    run_command, tmp_path, monkeypatch
):
    monkeypatch.setenv("AIOUCX_PROGRESS", "thread")  # which must not keep the receiver going
    flags = "--stall-mode", " Frozen", "--stall", "600ms", "--size", 8, "--window", 16
    flags += "--modes", "window,none", "--json", "--plot", tmp_path / "incast.svg"
    window, none = json.loads(run_command("incast", *BRIEF, *flags).stdout)["results"]
    assert window["sent_in_stall"] == 4 * 16
    assert none["sent_in_stall"] > 4 * window["sent_in_stall"]
    assert f"<!-- {none['sent_in_stall']:,} -->" in (tmp_path / "incast.svg").read_text()


def slow_readers_result(run_command, *arguments):
    """Four windows of 16 fit in the queue."""
    flags = "--window", 16, "--rx-queue-len", 64, "--pace", 200, "--stall", "500ms", "--json"
    [result] = json.loads(run_command(*arguments, *BRIEF, *flags).stdout)["results"]
    assert result["message_rate"] > 0
    return result


def test_each_of_the_manuals_remedies_stops_the_rnr_naks(run_command, monkeypatch):
    advice = MANUAL.read_text().split("### How do I stop the RNRs?")[1]
    remedies = re.findall(r"`(?:(\w+)=(\S+) )?aioucx (incast .*?)`", advice)
    assert len(remedies) == 2
    for variable, value, command in remedies:
        with monkeypatch.context() as patch:
            if variable:
                patch.setenv(variable, value)
            assert slow_readers_result(run_command, *command.split())["rnr_naks"] == 0


def test_a_window_is_no_remedy_for_a_stalled_reader_even_if_all_fit_in_the_queue(run_command):
    result = slow_readers_result(run_command, "incast", "--modes", "window")
    assert result["rnr_naks"] > 0
    assert result["sent_in_stall"] > 4 * 16


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--size", "big", "expected a size"),
        ("--size", "999 TiB", "free memory"),
        ("--duration", "0", "more than 0"),
        ("--stall", "-1", "negative"),
        ("--stall-mode", "hard", "reader or frozen"),
        ("--pace", "-1", "negative"),
        ("--budget", "1k", "at least 64 KiB"),
        ("--window", "0", "at least 1"),
        ("--modes", "credit,tcp", "credit, window or none"),
        ("--plot", "incast.txt", ".png"),
    ],
)
def test_a_bad_option_is_named_with_its_cause(run_command, flag, value, cause):
    ran = run_command("incast", flag, value)
    assert (ran.returncode, ran.stdout) == (2, "")
    message = " ".join(ran.stderr.replace("│", "").split())
    assert flag in message
    assert cause in message


def test_more_endpoints_than_the_budget_can_back_is_an_error(run_command):
    ran = run_command("incast", "--senders", 2, "--endpoints", 15, "--budget", "64k")
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "recv_budget=65536 is too small for another endpoint" in ran.stderr


@pytest.fixture
def running(start_command):
    """An incast that is under way, and its children: the sender, then the receiver."""
    command = start_command("incast", "--senders", 1, "--pace", 100, "--duration", 60)
    assert command.stderr.readline().startswith("credit, 0 s")
    children = psutil.Process(command.pid).children()
    return command, sorted(children, key=lambda child: "receiver" in " ".join(child.cmdline()))


def test_ctrl_c_leaves_no_child(running):
    command, children = running
    os.killpg(command.pid, signal.SIGINT)
    out, err = command.communicate()
    assert (command.returncode, out) == (130, "")
    assert "Traceback" not in err
    assert [child.is_running() for child in children] == [False, False]


@pytest.mark.parametrize(("index", "name"), [(0, "sender 1"), (1, "the receiver")])
def test_a_child_that_dies_is_reported(running, index, name):
    command, children = running
    children[index].kill()
    out, err = command.communicate()
    assert (command.returncode, out) == (1, "")
    assert f"error: {name} (pid {children[index].pid}) died of signal 9" in err
    assert not children[1 - index].is_running()


def test_jains_index_runs_from_one_over_n_to_one():
    assert jain_index([7, 7, 7, 7]) == 1
    assert jain_index([7, 0, 0, 0]) == 0.25
    assert jain_index([1, 3]) == 0.8
    assert jain_index([0, 0]) is None


def test_latency_quantiles_are_right_to_a_percent():
    latencies = Latencies()
    assert latencies.quantile(0.5) is None
    for microseconds in range(1, 10_001):
        latencies.add(microseconds * 1000)
    assert latencies.quantile(0.5) == pytest.approx(5e-3, rel=0.01)
    assert latencies.quantile(0.99) == pytest.approx(9.9e-3, rel=0.01)
