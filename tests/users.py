"""Other users than ours, which only root can be."""

import os
from contextlib import contextmanager

import pytest

ANN, BOB, NOBODY = 4001, 4002, 65534


@contextmanager
def acting_as(uid):
    ours = os.geteuid()
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(ours)


def need_users():
    try:
        with acting_as(ANN):
            pass
    except OSError:
        pytest.skip("there is no second user: that takes root")
