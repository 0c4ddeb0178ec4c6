"""The guides' programs print the text below them, and the examples do what they say."""

import re
import runpy
from pathlib import Path

import pytest

from tests.aio.test_examples import run
from tests.test_docs import PROGRAM

ROOT = Path(__file__).parents[2]
GUIDES = ["rpc", "pubsub", "objects", "porting"]


@pytest.fixture
def run_here(capsys, caplog):
    def run(name):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        assert not caplog.records
        return capsys.readouterr().out.splitlines()

    return run


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guides_programs_print_the_text_below_them(guide, capsys, caplog):
    blocks = PROGRAM.findall((ROOT / "docs/how-to" / f"{guide}.md").read_text())
    programs = [(code, output) for code, output in blocks if "asyncio.run(" in code]
    assert programs
    for code, output in programs:
        exec(code, {})
        assert capsys.readouterr().out == output
    assert not caplog.records


def test_the_calls_give_results_items_an_error_and_a_time_out(run_here):
    assert run_here("rpc_calls.py") == [
        "[12, 0, 40]",
        "['apples', 'plums']",
        "TypeError: count() missing 1 required positional argument: 'fruit'",
        "the recount was cancelled",
    ]


def test_a_certificate_decides_which_methods_a_client_may_call(run_here):
    assert run_here("rpc_authorisation.py") == [
        "till.example: set_price is not allowed",
        "till.example: tea costs 2.5",
        "office.example: tea costs 3.0",
    ]


def test_a_trace_and_its_baggage_reach_the_method(run_here):
    assert run_here("rpc_tracing.py") == [f"pricing tea for ann, in trace {0xC0FFEE:032x}", "2.5"]


def test_the_slow_follower_of_prices_counts_what_it_missed(run_here):
    quick, slow = run_here("pubsub_prices.py")
    assert quick == "quick: got 100, missed 0"
    got, missed = map(int, re.findall(r"\d+", slow))
    assert got == 100 - missed < 100


def test_the_web_application_answers_a_request_that_sigterm_interrupts():
    assert run("rpc_fastapi.py").splitlines() == [
        "200 {'item': 'tea', 'price': 2.5}",
        "404 {'detail': 'there is no cake'}",
        "200 {'item': 'coffee', 'price': 3.0}",
        "uvicorn has stopped",
    ]
