"""A device that is slower than its senders, in a network namespace of our own."""

import asyncio
import subprocess
import sys

import pytest

import aioucx
from bench.namespace import ENVIRONMENT, NamespaceError, namespace
from tests.aio.messages import payload

SENDERS = 3
SIZE = 1_000_000


async def send_through_a_slow_device(plain):
    shaper = "tc qdisc add dev lo root tbf rate 100mbit burst 16kb limit 50mb"
    subprocess.run(shaper.split(), check=True, env=ENVIRONMENT)
    config = aioucx.Config(socket_buffer=100_000, plain_socket=plain)
    async with aioucx.Worker() as receiver, aioucx.Worker(config=config) as sender:
        listener = receiver.listen(auto_accept=True)
        endpoints = [await sender.connect("127.0.0.1", listener.port) for _ in range(SENDERS)]
        sends = asyncio.gather(*(each.send(payload(SIZE)) for each in endpoints))
        for _ in endpoints:
            assert (await receiver.recv()).data == payload(SIZE)
        await sends
        assert (sender.stats().retransmits, receiver.stats().gaps) == (0, 0)


@pytest.mark.parametrize("io", ["offloads", "plain"])
def test_a_full_send_buffer_loses_no_datagram_and_keeps_their_order(io, pytestconfig):
    try:
        with namespace("ethernet") as enter:
            command = [*enter, sys.executable, "-m", "tests.net.test_send_buffer", io]
            subprocess.run(command, check=True, cwd=pytestconfig.rootpath, timeout=60)
    except NamespaceError as error:
        pytest.skip(str(error))


if __name__ == "__main__":
    asyncio.run(send_through_a_slow_device(sys.argv[1] == "plain"))
