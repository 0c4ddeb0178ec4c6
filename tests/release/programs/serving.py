"""The loop of each program here. They all use only what the first release had."""

import json
import sys

import aioucx


def serve(function):
    """Call `function` with each line of stdin as its arguments, and report what it returns."""
    for line in sys.stdin:
        report = {"result": function(*json.loads(line)), "package": aioucx.__file__}
        print("report:", json.dumps(report), flush=True)
