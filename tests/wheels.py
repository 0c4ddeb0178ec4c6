"""Build what is published into dist/, and use each file as a new user would: `tox -e wheels`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
DIST = ROOT / "dist"
README = (ROOT / "README.md").read_text()
PROGRAM = re.search(r"^```python\n(.*?)^```", README, re.DOTALL | re.MULTILINE)[1]
COMMANDS = [
    "perftest -l -t tag_lat -n 2000",
    "incast --senders 2 --stall 100ms --duration 100ms --budget 2m",
]
LARGEST_INSTALL = 70e6  # bytes of files that aioucx and its dependencies may add to an environment


def run(*command, cwd=None, **variables):
    """Run a program that sees neither the checkout nor the caller's settings for aioucx."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AIOUCX_", "PYTHONPATH"))
    }
    print("$", *command, flush=True)
    subprocess.run(command, cwd=cwd, env=inherited | variables, check=True, timeout=1200)


def build_wheel(sdist, folder, **variables):
    pip = sys.executable, "-m", "pip"
    run(*pip, "wheel", "-q", "--no-deps", "--no-cache-dir", "-w", folder, sdist, **variables)
    [wheel] = folder.glob("*.whl")
    return wheel


def size_of_files(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def try_install(home, source, *, compiled, **variables):
    """Install from `source` in the environment `home`, run the main job, and uninstall."""
    python, pip, aioucx = (home / "bin" / name for name in ("python", "pip", "aioucx"))
    run(pip, "install", "-q", source, cwd=home, **variables)
    run(python, "-c", f"import aioucx; assert aioucx.COMPILED is {compiled}", cwd=home)
    (home / "readme.py").write_text(PROGRAM)
    run(python, "readme.py", cwd=home)
    for command in COMMANDS:
        run(aioucx, *command.split(), cwd=home)
    size = size_of_files(home)
    run(pip, "uninstall", "-q", "--yes", "aioucx", cwd=home)
    return size


def main(scratch):
    shutil.rmtree(DIST, ignore_errors=True)
    run(sys.executable, "-m", "build", "--sdist", "--outdir", DIST, ROOT)
    [sdist] = DIST.glob("*.tar.gz")
    # To install an sdist, pip builds this wheel and installs that. So one compilation serves both.
    from_sdist = build_wheel(sdist, scratch / "compiled")
    run("auditwheel", "repair", "--wheel-dir", DIST, from_sdist)
    [manylinux] = DIST.glob("*manylinux*.whl")
    plain = shutil.copy(build_wheel(sdist, scratch / "plain", AIOUCX_NO_EXTENSIONS="1"), DIST)

    home = scratch / "environment"
    venv.create(home, with_pip=True)
    empty = size_of_files(home)
    added = try_install(home, manylinux, compiled=True) - empty
    print(f"An install adds {added / 1e6:.1f} MB of files.", flush=True)
    assert added <= LARGEST_INSTALL
    try_install(home, from_sdist, compiled=True)
    try_install(home, plain, compiled=False)
    try_install(home, f"git+{ROOT.as_uri()}", compiled=False, CC="no-such-compiler")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
