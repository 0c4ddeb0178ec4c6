import os
import subprocess
import sys

import numpy as np

from aioucx.integrations.ucxx._tags import hashed_tag

PRINT_TAGS = """
import dataclasses, enum
from aioucx.integrations.ucxx._tags import hashed_tag
Kind = enum.Enum("Kind", "DATA")
Key = dataclasses.make_dataclass("Key", ["name"], frozen=True)
print(*map(hashed_tag, [None, "a", b"a", ("a", None), frozenset("abcdef"), Kind.DATA, Key("a")]))
"""


def test_tags_are_the_same_in_every_process():
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", PRINT_TAGS], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_equal_tags_match():
    uncached = hashed_tag.__wrapped__
    assert len(set(map(uncached, [1, True, 1.0, np.uint8(1), np.float32(1)]))) == 1
    assert uncached(np.str_("a")) == uncached("a")


def test_unequal_tags_differ_even_where_their_hashes_agree():
    tags = [None, "None", -1, -2, 0, 2**61 - 1, "", b"", (), "a", b"a", ("a",), ("a", "b"), "a,b"]
    assert len(set(map(hashed_tag, tags))) == len(tags)
