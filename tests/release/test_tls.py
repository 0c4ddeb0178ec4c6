"""A released peer has no TLS, and a side that needs it says so."""

import asyncio
import subprocess

import pytest

import aioucx
from tests.certificates import key_file

HOST = "127.0.0.1"
PROGRAM = """
import asyncio, aioucx

async def main():
    async with aioucx.Worker() as worker:
        print(worker.listen().port, worker.pack_address().hex(), flush=True)
        port, packed = (await asyncio.to_thread(input)).split()
        by_port = worker.connect("127.0.0.1", int(port))
        for dial in by_port, worker.connect_address(bytes.fromhex(packed)):
            try:
                await dial
            except aioucx.ConnectError as error:
                print(error)
        print(len(worker.endpoints))

asyncio.run(main())
"""


async def test_each_refuses_the_other_by_name(release, make_worker, tmp_path):
    worker = make_worker(key_file=key_file())
    worker.listen()
    with release.start("-c", PROGRAM, stdin=subprocess.PIPE, cwd=tmp_path) as peer:
        port, packed = peer.stdout.readline().split()
        with pytest.raises(aioucx.TlsRefusedError, match="a release of aioucx without TLS"):
            await worker.connect(HOST, int(port))
        with pytest.raises(aioucx.TlsRefusedError, match="a release of aioucx without TLS"):
            await worker.connect_address(bytes.fromhex(packed))
        ours = f"{worker.port} {worker.pack_address().hex()}\n"
        *refusals, count = (await asyncio.to_thread(peer.communicate, ours))[0].splitlines()
    assert ["it requires TLS" in each for each in refusals] == [True, True]
    assert count == "0" and not worker.endpoints
