"""Coverage-guided fuzzing of the parsers: `python -m tests.fuzz.run [SECONDS] [CORPUS]`.

A finding ends the run, and is saved in a file named `crash-…`. To see it again, give a directory
that holds this file as the corpus.
"""

from pathlib import Path
from typing import Annotated

import atheris
import typer

with atheris.instrument_imports(include=["aioucx", "tests"], exclude=["aioucx.config"]):
    from tests.fuzz.targets import TARGETS

LIMITS = ("-max_len=1024", "-len_control=0", "-timeout=60", "-rss_limit_mb=1024")


def run_one(data):
    if data:
        TARGETS[data[0] % len(TARGETS)](data[1:])


def fuzz(
    seconds: Annotated[int, typer.Argument(min=1, help="How long to run.")] = 600,
    corpus: Annotated[
        Path | None, typer.Argument(exists=True, help="A directory that keeps inputs between runs.")
    ] = None,
):
    """Fuzz datagrams, the frame stream, the handshake, packed keys and addresses, and objects."""
    directories = [str(corpus)] if corpus else []
    atheris.Setup(["fuzz", f"-max_total_time={seconds}", *LIMITS, *directories], run_one)
    atheris.Fuzz()


if __name__ == "__main__":
    typer.run(fuzz)
