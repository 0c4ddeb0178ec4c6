"""Runs `aioucx` commands in one process, which saves an interpreter's start for each."""

import contextlib
import io
import runpy
import sys

from serving import serve


def run(*arguments):
    sys.argv[1:] = map(str, arguments)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_module("aioucx", run_name="__main__")
        except SystemExit as end:
            assert not end.code, f"{arguments} ended with {end.code}"
    return output.getvalue()


if __name__ == "__main__":
    serve(run)
