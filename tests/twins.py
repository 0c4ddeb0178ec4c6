"""The plain Python twins of compiled modules, so that a test can compare the two."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import aioucx

compiled_only = pytest.mark.skipif(not aioucx.COMPILED, reason="needs the compiled build")


def plain_twin(module):
    path = Path(module.__file__).with_name(module.__name__.rpartition(".")[2] + ".py")
    return SimpleNamespace(**runpy.run_path(str(path), run_name=module.__name__))
