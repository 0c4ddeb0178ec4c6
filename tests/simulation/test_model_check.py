import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import aioucx
from tests.simulation import soak
from tests.simulation.liveness import SPELLS, LiveWorld
from tests.simulation.world import TROUBLE, WORK, World
from tests.twins import compiled_only

SEEDS = 400
BATCH = 100


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_random_histories_keep_the_promises(first):
    for seed in range(first, first + BATCH):
        if failure := soak.failure_of(seed):
            pytest.fail(failure, pytrace=False)


def test_histories_meet_every_action_and_fault_and_cross_the_psn_wrap():
    seen = Counter()
    for seed in range(BATCH):
        (world := World(seed)).run()
        seen += world.actions
        for link in world.network.links.values():
            seen += link.counts
        for connection, end in world.model.ends.items():
            seen += connection.counters.read()
            seen[end.node.config.flow_control] += 1
            seen["tls"] += connection.tls is not None
            seen["wrap"] += connection.epoch.send_stream.window.acked_psn > 2**32
    faults = {"lost", "duplicated", "reordered", "oversized", "partitioned", "wrap", "tls"}
    counters = {"retransmits", "stale_epoch_drops", "duplicate_drops", "deferred_sends", "rnr_naks"}
    faults |= {"accepted", "backlog full", "screened out", "handler failed", "handler returned"}
    faults |= {"dialled", "shut down in time"}
    faults |= set() if aioucx.COMPILED else {"failure"}
    assert {*WORK, *TROUBLE, *faults, *counters, "credit", "window", "none"} <= set(+seen)


def test_waits_stay_bounded_through_every_kind_of_spell():
    seen = Counter()
    for seed in range(1, 9):
        (world := LiveWorld(seed)).run()
        seen += world.actions
    assert set(seen) == {*SPELLS, "dialled"}


def test_a_seed_replays_its_history_exactly(capsys):
    traces = []
    for seed in (7, 7, 8):
        World(seed, verbose=True).run()
        traces.append(capsys.readouterr().out)
    assert traces[0] == traces[1] != traces[2]


@compiled_only
def test_a_seed_gives_the_same_history_on_both_builds(tmp_path, capsys):
    ignore = shutil.ignore_patterns("*.so")
    shutil.copytree(Path(aioucx.__file__).parent, tmp_path / "aioucx", ignore=ignore)
    (tmp_path / "tests").symlink_to(Path(__file__).parents[1])
    code = (
        "import aioucx; assert not aioucx.COMPILED\n"
        "from tests.simulation.world import World\n"
        "for seed in range(40): World(seed, verbose=True, interrupts=False).run()"
    )
    plain = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    for seed in range(40):
        World(seed, verbose=True).run()
    assert plain
    for line, expected in zip(capsys.readouterr().out.split("\n"), plain.split("\n"), strict=True):
        assert line == expected


def test_a_failure_names_its_seed(monkeypatch):
    monkeypatch.setattr("tests.simulation.world.MAX_TURNS", 1)
    assert "--first 42 --seeds 1" in soak.failure_of(42)
