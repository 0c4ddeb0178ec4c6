"""Senders, each with a socket of its own. Each sends `count` messages, of these sizes in turn."""

import asyncio
import itertools
import sys

import aioucx


async def flood(port, count, sizes):
    payloads = itertools.cycle([bytes([size % 251]) * size for size in sizes])
    async with await aioucx.connect("127.0.0.1", port) as ep:
        for tag in range(count):
            await ep.send(next(payloads), tag)


async def main(port, senders, count, *sizes):
    await asyncio.gather(*(flood(port, count, sizes) for _ in range(senders)))


asyncio.run(main(*map(int, sys.argv[1:])))
