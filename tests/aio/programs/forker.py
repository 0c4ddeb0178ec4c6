"""Forks with live endpoints, which the child tries to use and then to end."""

import asyncio
import gc
import os
import sys
import warnings

import psutil
import uvloop

import aioucx

warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)


async def in_child(listener, client, server):
    print("child's sockets:", len(psutil.Process().net_connections("udp")))
    worker = client.worker
    for call in client.send(b"x"), server.recv(), client.reset(), client.close(), worker.close():
        try:
            await call
        except aioucx.Error as error:
            print(error)
    for end in client.abort, listener.close, listener.worker.abort, gc.collect:
        end()


async def main():
    async with (
        await aioucx.listen() as listener,
        await aioucx.connect("127.0.0.1", listener.port) as client,
    ):
        server = await listener.accept()
        await client.send(b"before")
        await client.flush()
        if not (child := os.fork()):
            await in_child(listener, client, server)
            os._exit(0)
        os.waitpid(child, 0)
        await client.send(b"after")
        print(*[(await server.recv()).data.decode() for _ in range(2)])


(uvloop.run if sys.argv[1] == "uvloop" else asyncio.run)(main())
