"""What `pip install` makes of the project, with and without a compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

ROOT = Path(__file__).parents[1]
FILES = ("pyproject.toml", "README.md", "LICENSE", "hatch_build.py", "build_extensions.py")


@pytest.fixture
def tree(tmp_path):
    """A copy of the project, with a module left over from a build in place."""
    tree = tmp_path / "tree"
    shutil.copytree(ROOT / "aioucx", tree / "aioucx", ignore=shutil.ignore_patterns("*.so"))
    for name in FILES:
        shutil.copy(ROOT / name, tree)
    (tree / "aioucx/stale.so").touch()
    return tree


def install(tree, *what, **environment):
    """Gives what the installed package says of itself, and the names of its compiled modules."""
    target = tree.parent / "installed"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-cache-dir"]
    inherited = {name: value for name, value in os.environ.items() if "AIOUCX" not in name}
    subprocess.run([*pip, "--target", target, *what], check=True, env=inherited | environment)
    code = "import aioucx; print(aioucx.COMPILED)"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=target, text=True)
    return said.strip(), {path.name.split(".")[0] for path in target.rglob("*.so")}


def test_an_sdist_compiles_every_module_that_has_c_types(tree):
    subprocess.run([sys.executable, "-m", "build", "--sdist", tree], check=True)
    sources = [path.with_suffix(".py") for path in tree.rglob("*.pxd")]
    expected = {path.stem for path in sources if path.exists()} | {"_cython"}
    assert install(tree, *tree.glob("dist/*.tar.gz")) == ("True", expected)


@pytest.mark.parametrize("environment", [{"CC": "no-such-cc"}, {"AIOUCX_NO_EXTENSIONS": " Yes"}])
def test_without_compiling_the_install_is_plain(tree, environment):
    assert install(tree, tree, **environment) == ("False", set())


def test_if_one_module_does_not_compile_none_is_installed(tree):
    with (tree / "aioucx/wire/trains.pyx").open("a") as source:
        source.write('\ncdef extern from "no-such-header.h":\n    pass\n')
    assert install(tree, tree) == ("False", set())


def test_an_editable_install_compiles_nothing(tree):
    assert install(tree, "-e", tree)[1] == set()
    assert [path.name for path in tree.rglob("*.so")] == ["stale.so"]
