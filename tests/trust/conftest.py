"""Processes of other users, and in other network namespaces."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from bench.namespace import ENVIRONMENT, NamespaceError, holder, namespace
from tests.users import ANN, BOB, need_users


class Remote:
    """Calls the methods of a `tests.trust.peer.Peer`."""

    def __init__(self, process, log, host):
        self.host = host
        self._process = process
        self._log = log
        self._read = 0

    def __getattr__(self, method):
        def call(**arguments):
            print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
            assert answer, self.stderr()
            return json.loads(answer)

        return call

    def stderr(self):
        """What it has written there since this was last called."""
        text = os.pread(self._log.fileno(), 1 << 20, self._read)
        self._read += len(text)
        return text.decode()


@contextmanager
def started(prefix=(), uid=None, host="127.0.0.1"):
    command = [*prefix, sys.executable, "-m", "tests.trust.peer"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=log, **pipes) as process,
    ):
        remote = Remote(process, log, host)
        if uid is not None:
            remote.become(uid=uid)
        yield remote


@pytest.fixture
def start():
    """`start(prefix, uid)` gives a peer of its own to a test that changes it for good."""
    with ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(started(*given, **named))


@pytest.fixture(scope="module")
def users():
    need_users()
    with started(uid=ANN) as ann, started(uid=BOB) as bob:
        yield ann, bob


@pytest.fixture(scope="module")
def two_namespaces():
    """The prefixes that enter them. The first has 10.9.0.1, 10.9.0.11 and fd09::1, and the second
    10.9.0.2 and fd09::2. The first may bind addresses that it does not have.
    """
    with ExitStack() as stack:
        try:
            near = stack.enter_context(namespace("loopback"))
        except NamespaceError as error:
            pytest.skip(f"there is no second network namespace: {error}")
        far = stack.enter_context(namespace("loopback", within=near))
        link = f"ip link add eth0 type veth peer name eth0 netns {holder(far)}"
        extra = "ip address add 10.9.0.11/24 dev eth0"
        anywhere = "echo 1 | tee /proc/sys/net/ipv[46]/ip_nonlocal_bind"
        for number, prefix, before, after in (1, near, [link], [extra, anywhere]), (2, far, [], []):
            script = [
                *before,
                f"ip address add 10.9.0.{number}/24 dev eth0",
                f"ip address add fd09::{number}/64 dev eth0 nodad",
                "ip link set eth0 up",
                *after,
            ]
            command = [*prefix, "sh", "-ec", "\n".join(script)]
            if subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL).returncode:
                pytest.skip("network namespaces cannot be joined by a veth pair here")
        yield near, far


@pytest.fixture(scope="module")
def hosts(two_namespaces):
    near, far = two_namespaces
    with started(near, host="10.9.0.1") as first, started(far, host="10.9.0.2") as second:
        yield first, second


@pytest.fixture(params=["users", "hosts"])
def strangers(request):
    """A server and a client with nothing open, and what each is to the other."""
    pair = request.getfixturevalue(request.param)
    for each in pair:
        each.clear()
        each.stderr()
    return *pair, {"users": "belongs to another user", "hosts": "is on another host"}[request.param]
