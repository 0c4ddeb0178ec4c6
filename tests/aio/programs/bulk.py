"""One end of one huge message. It prints the message's checksum, and its own growth in memory."""

import asyncio
import hashlib
import random
import sys

from peak import peak_memory

import aioucx

BLOCK = random.Random(0).randbytes(1_000_003)  # a prime, so that a misplaced chunk shows


def report(data, before):
    print(hashlib.sha256(data).hexdigest(), len(data), peak_memory() - before)


async def send(size, port):
    async with await aioucx.connect("127.0.0.1", port) as ep:
        before = peak_memory()
        data = bytearray(BLOCK)
        data *= size // len(BLOCK) + 1
        del data[size:]
        await ep.send(data)
    report(data, before)


async def receive(size, method):
    async with await aioucx.listen() as listener:
        print(listener.port)
        ep, before = await listener.accept(), peak_memory()
        message = await (ep.recv() if method == "recv" else ep.recv_into(bytearray(size)))
        await ep.wait_closed()
    report(message.data, before)


size, role = int(sys.argv[1]), sys.argv[2]
asyncio.run(send(size, int(role)) if role.isdigit() else receive(size, role))
