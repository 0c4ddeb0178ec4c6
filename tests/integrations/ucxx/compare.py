"""Run every program on real ucxx and on our layer, and show where their outputs differ.

    python -m tests.integrations.ucxx.compare [--ucxx-python PYTHON]

Real ucxx listens on every address, so it runs in a network namespace that has only loopback.
"""

import argparse
import difflib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.namespace import namespace

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"
TABLE = HERE.parents[2] / "docs/how-to/from-ucxx.md"
OUR_IMPORT = "import aioucx.integrations.ucxx as ucxx"
ENVIRONMENT = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "UCX_LOG_FILE": "stderr"}
LIST_NAMES = """
import ucxx
from ucxx._lib_async import Endpoint, Listener
print(*ucxx.__all__, *dir(Endpoint), *dir(Listener))
"""


def output(*command):
    with namespace("loopback") as inside:
        result = subprocess.run(
            [*inside, *command],
            env=os.environ | ENVIRONMENT,
            capture_output=True,
            text=True,
            timeout=60,
        )
    return result.stdout + (f"failed:\n{result.stderr}" if result.returncode else "")


def differences(program, ported, ucxx_python):
    real = output(ucxx_python, ported / program.name).splitlines(keepends=True)
    others = {
        "aioucx": output(sys.executable, program),
        "expected": program.with_suffix(".txt").read_text(),
    }
    return "".join(
        line
        for name, text in others.items()
        for line in difflib.unified_diff(real, text.splitlines(keepends=True), "ucxx", name)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ucxx-python", default=sys.executable, help="a Python that has ucxx")
    ucxx_python = parser.parse_args().ucxx_python

    table = TABLE.read_text()
    names = output(ucxx_python, "-c", LIST_NAMES).split()
    missing = [name for name in names if name[0] != "_" and f"`{name}`" not in table]
    print("names missing from the table:", " ".join(missing) or "none")
    failed = bool(missing)
    with tempfile.TemporaryDirectory() as folder:
        ported = Path(folder)
        for source in PROGRAMS.glob("*.py"):
            (ported / source.name).write_text(source.read_text().replace(OUR_IMPORT, "import ucxx"))
        for expected in sorted(PROGRAMS.glob("*.txt")):
            diff = differences(expected.with_suffix(".py"), ported, ucxx_python)
            print(f"{expected.stem}: {'DIFFERENT' if diff else 'same'}\n{diff}", end="", flush=True)
            failed |= bool(diff)
    sys.exit(failed)


if __name__ == "__main__":
    main()
