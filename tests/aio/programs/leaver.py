"""Sends 100 messages and leaves, in the way that its arguments say."""

import asyncio
import sys

import uvloop

import aioucx


async def main(port, way):
    ep = await aioucx.connect("127.0.0.1", port)
    for tag in range(100):
        await ep.send(bytes([tag]) * 1000, tag)
    if way == "close":
        await ep.close()
    elif way == "raise":
        async with ep:
            sys.exit(0)
    elif way == "keep":
        return ep


run = uvloop.run if sys.argv[3] == "uvloop" else asyncio.run
kept = run(main(int(sys.argv[1]), sys.argv[2]))
