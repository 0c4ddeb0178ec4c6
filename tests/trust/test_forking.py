import os
import subprocess
import sys

import pytest

from tests.users import ANN, need_users

PROGRAM = """
import os, sys
import aioucx
from aioucx import sync
from aioucx.runtime import log

def serve_self(count):
    with sync.listen(None, "127.0.0.1") as listener:
        for _ in range(count):
            with sync.connect("127.0.0.1", listener.port) as client, listener.accept() as server:
                assert client.authenticated and server.authenticated

with sync.listen(None, "127.0.0.1", auto_accept=True) as parents:
    serve_self(1)
    log.load()
    port, child = parents.port, os.fork()
    if not child:
        uid = int(sys.argv[1])
        os.setuid(uid)
        serve_self(30)
        try:
            sync.connect("127.0.0.1", port).close()
        except aioucx.ConnectError as error:
            print(error, flush=True)
        else:
            print("connected", flush=True)
        os._exit(0)
    serve_self(30)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("drops_privileges", [False, True])
def test_a_forked_child_and_its_parent_each_judge_their_own_peers(drops_privileges):
    if drops_privileges:
        need_users()
    command = [sys.executable, "-c", PROGRAM, str(ANN if drops_privileges else os.geteuid())]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0, ran.stderr
    assert ("belongs to another user" if drops_privileges else "connected") in ran.stdout
