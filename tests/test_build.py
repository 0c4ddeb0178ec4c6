"""What `pip install` makes of the project, with and without a compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(300)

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


@pytest.mark.slow
def test_an_sdist_compiles_every_module_that_has_c_types(tree):
    subprocess.run([sys.executable, "-m", "build", "--sdist", tree], check=True)
    sources = [path.with_suffix(".py") for path in tree.rglob("*.pxd")]
    expected = {path.stem for path in sources if path.exists()} | {"_cython"}
    assert install(tree, *tree.glob("dist/*.tar.gz")) == ("True", expected)


@pytest.mark.slow
@pytest.mark.parametrize("environment", [{"CC": "no-such-cc"}, {"AIOUCX_NO_EXTENSIONS": " Yes"}])
def test_without_compiling_the_install_is_plain(tree, environment):
    assert install(tree, tree, **environment) == ("False", set())


@pytest.mark.slow
def test_if_one_module_does_not_compile_none_is_installed(tree):
    with (tree / "aioucx/wire/trains.pyx").open("a") as source:
        source.write('\ncdef extern from "no-such-header.h":\n    pass\n')
    assert install(tree, tree) == ("False", set())


@pytest.mark.slow
def test_an_editable_install_compiles_nothing(tree):
    assert install(tree, "-e", tree)[1] == set()
    assert [path.name for path in tree.rglob("*.so")] == ["stale.so"]


@pytest.mark.parametrize(
    ("pretence", "cause"),
    [
        ("sys.maxsize = 2**31 - 1", "32-bit"),
        ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "free-threaded"),
    ],
)
def test_nothing_is_compiled_for_a_python_that_the_c_code_does_not_suit(tmp_path, pretence, cause):
    """A build that fails is installed as plain Python, as the tests above show."""
    program = f"""
import runpy, sys, sysconfig, unittest.mock
for name in "Cython.Build", "setuptools", "setuptools.errors":
    sys.modules[name] = unittest.mock.MagicMock()
{pretence}
runpy.run_path("build_extensions.py", run_name="__main__")
"""
    shutil.copy(ROOT / "build_extensions.py", tmp_path)
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"plain Python on a {cause}" in result.stderr
