"""The programs of the README and the tutorial run, and the reference misses no public name."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import aioucx
from aioucx import objects, pubsub, rpc, sync, testing

ROOT = Path(__file__).parents[1]
PROGRAM = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/how-to/compute.md"])
def test_each_program_runs_and_prints_the_text_below_it(page):
    programs = PROGRAM.findall((ROOT / page).read_text())
    assert programs
    for program, output in programs:
        command = sys.executable, "-Werror", "-c", program
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stderr) == (0, ""), program
        if output:
            assert result.stdout == output


def test_every_page_is_in_the_navigation():
    listed = set(re.findall(r"\S+\.md", (ROOT / "mkdocs.yml").read_text()))
    assert listed == {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")}


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\((\S+\.md)", (ROOT / "docs/index.md").read_text()))
    pages = {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")}
    assert linked == pages - {"index.md"}


@pytest.mark.parametrize("package", [aioucx, objects, pubsub, rpc, sync, testing])
def test_the_reference_has_every_public_name(package):
    reference = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    listed = set(re.findall(r"^::: (\S+)", reference, re.MULTILINE))
    unlisted = {
        name
        for name in package.__all__
        if f"{package.__name__}.{name}" not in listed
        and getattr(getattr(package, name), "__module__", None) not in listed
    }
    assert unlisted <= {"Config"}  # which has a page of its own, checked with the settings
