"""Every public name, parameter and flag of a release is still there."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

BY_PLACE = {"POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"}
BY_NAME = {"KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"}


def breaks(old, new):
    """What a program written against the `old` surface would trip over in the `new` one."""
    for name, facts in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for fact, was in facts.items():
            now = new[name].get(fact)
            if fact == "parameters" and now is not None:
                yield from (f"{name}: {problem}" for problem in broken_parameters(was, now))
            elif was != (now[: len(was)] if fact == "order" and now else now):
                yield f"{name}: {fact} was {was} and is {now}"


def broken_parameters(old, new):
    unmatched = list(new)
    for place, was in enumerate(old):
        fitting = [now for at, now in enumerate(new) if stands_for(now, was, at == place)]
        if not fitting:
            yield f"{was['name']} is gone or has moved"
            continue
        unmatched.remove(now := fitting[0])
        if was["default"] not in (None, now["default"]):
            yield f"the default of {was['name']} was {was['default']} and is {now['default']}"
    for now in unmatched:
        if now["default"] is None and now["kind"] in BY_PLACE | BY_NAME:
            yield f"{now['name']} is new and required"


def stands_for(now, was, same_place):
    if was["kind"] not in BY_PLACE | BY_NAME:
        return now["kind"] == was["kind"]
    by_place = was["kind"] not in BY_PLACE or (now["kind"] in BY_PLACE and same_place)
    by_name = was["kind"] not in BY_NAME or (now["kind"] in BY_NAME and now["name"] == was["name"])
    return by_place and by_name


def surface_of(root):
    """Two versions of aioucx cannot share a process."""
    command = [sys.executable, Path(__file__).with_name("surface.py")]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(root)})
    package, surface = json.loads(printed)
    assert Path(package).parents[1] == root, "it imported the wrong version"
    return surface


@pytest.fixture(scope="module")
def surfaces(release, today):
    return surface_of(release), surface_of(today)


def test_nothing_public_is_gone_or_changed(surfaces):
    assert list(breaks(*surfaces)) == []


@pytest.mark.parametrize(
    "name",
    [
        "aioucx.connect",
        "aioucx.Endpoint.fence",
        "aioucx.Endpoint.__aiter__",
        "aioucx.Region.key",
        "aioucx.Config.recv_budget",
        "aioucx.Stats.retransmits",
        "aioucx.PeerLostError is a ConnectionError",
        "aioucx.sync.Endpoint.recv_obj",
        "aioucx.sync.Message.data",
        "aioucx.rpc.Client.stream",
        "aioucx.rpc.RemoteError.type_name",
        "aioucx.pubsub.Event.missed",
        "aioucx.objects.encode",
        "aioucx.testing.Direction.TO_SERVER",
        "aioucx.integrations.dask.Backend",
        "aioucx.integrations.ucxx.exceptions.UCXCanceled",
        "ucxx's Endpoint.send_multi",
        "aioucx perftest -O",
        "aioucx calibrate argument 1",
    ],
)
def test_the_loss_of_any_kind_of_name_is_noticed(surfaces, name):
    released, _ = surfaces
    without = {key: facts for key, facts in released.items() if key != name}
    assert list(breaks(released, without)) == [f"{name} is gone"]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda it: it.insert(1, it.pop()), "data is gone or has moved"),
        (lambda it: it[2].update(name="label"), "tag is gone or has moved"),
        (lambda it: it[2].update(kind="KEYWORD_ONLY"), "tag is gone or has moved"),
        (lambda it: it[2].update(default="1"), "the default of tag was 0 and is 1"),
        (lambda it: it[2].update(default=None), "the default of tag was 0 and is None"),
        (lambda it: it.append(it[1] | {"name": "more"}), "more is new and required"),
    ],
)
def test_a_change_that_breaks_a_call_is_noticed(surfaces, change, problem):
    released = surfaces[0]["aioucx.Endpoint.send"]["parameters"]
    changed = [dict(parameter) for parameter in released]
    change(changed)
    assert problem in broken_parameters(released, changed)
