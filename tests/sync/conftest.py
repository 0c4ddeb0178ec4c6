"""Blocking workers on loopback, which must leave no thread behind."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import aioucx
from aioucx import sync
from tests.aio.waiting import block_until


@pytest.fixture(autouse=True)
def stack():
    before = set(threading.enumerate())
    with contextlib.ExitStack() as stack:
        yield stack
    block_until(lambda: set(threading.enumerate()) <= before)


@pytest.fixture
def aside(stack):
    """`aside(function, *arguments)` calls it in another thread, and gives a future."""
    pool = ThreadPoolExecutor(16)
    stack.callback(pool.shutdown, wait=False)
    return pool.submit


@pytest.fixture
def make_worker(stack):
    def make(host="127.0.0.1", port=0, **settings):
        worker = sync.Worker(host, port, config=aioucx.Config(**settings))
        stack.callback(worker.abort)
        return worker

    return make


@pytest.fixture
def make_pair(make_worker):
    def make(**settings):
        listener = make_worker(**settings).listen()
        return make_worker(**settings).connect("127.0.0.1", listener.port), listener.accept()

    return make


@pytest.fixture
def pair(make_pair):
    return make_pair(rndv_thresh="256k")
