"""Moves large messages between two of its own workers until Ctrl-C."""

import asyncio
import sys

import psutil
import uvloop

import aioucx


async def echo(ep):
    async for message in ep:
        await ep.send(message.data)


async def main():
    async with (
        await aioucx.listen(echo) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as ep,
    ):
        print("moving")
        while True:
            await ep.send(bytes(16 << 20))
            await ep.recv()


try:
    (uvloop.run if sys.argv[1] == "uvloop" else asyncio.run)(main())
except KeyboardInterrupt:
    print("sockets left:", len(psutil.Process().net_connections("udp")))
