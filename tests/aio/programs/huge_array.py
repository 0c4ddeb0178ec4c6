"""One end of one huge array. It prints what the array is, and its own growth while that moved."""

import asyncio
import sys
import zlib

import numpy as np
from peak import peak_memory

import aioucx


def report(array, before):
    print(array.dtype, array.shape, zlib.crc32(array), peak_memory() - before)


async def send(port, size):
    array = np.arange(size // 8).reshape(-1, 1024)
    async with await aioucx.connect("127.0.0.1", port) as ep:
        before = peak_memory()
        await ep.send_obj({"step": 1, "weights": array})
    report(array, before)


async def receive():
    async with await aioucx.listen() as listener:
        print(listener.port)
        ep, before = await listener.accept(), peak_memory()
        value = await ep.recv_obj()
        await ep.wait_closed()
    report(value["weights"], before)


asyncio.run(send(*map(int, sys.argv[1:])) if sys.argv[1:] else receive())
