"""What a released peer does while today's code ends a connection in one of its newer ways."""

import asyncio
import contextlib
import itertools

from operations import SIZES, payload
from serving import serve

import aioucx

HOST = "127.0.0.1"
PATIENCE = 30  # seconds


async def ask(port, count):
    """Flush some requests, and return the tags of the answers."""
    async with await aioucx.connect(HOST, port) as ep:
        for tag in range(count):
            await ep.send(b"request", tag)
        await ep.flush()
        print("asked", flush=True)
        return [message.tag async for message in ep]


async def ask_until_refused(port, settings):
    """Return the tags of the sends that returned, and those of the answers."""

    async def send_all():
        with contextlib.suppress(aioucx.EndpointClosedError):
            for tag in itertools.count():
                await ep.send(payload(SIZES[tag % len(SIZES)]), tag)
                sent.append(tag)

    async with await aioucx.connect(HOST, port, config=aioucx.Config(**settings)) as ep:
        sent, sender = [], asyncio.create_task(send_all())
        answered = [message.tag async for message in ep]
        await sender
        return sent, answered


async def produce(port, ending):
    ep = await aioucx.connect(HOST, port)
    for size in SIZES:
        await ep.send(payload(size), size)
    await ep.flush()
    await ep.close() if ending == "close" else ep.abort()


async def echo_late():
    """Listen only after a line on stdin."""
    async with aioucx.Worker() as worker:
        print("bound to", worker.port, flush=True)
        await asyncio.to_thread(input)
        ep = await worker.listen().accept()
        async for message in ep:
            await ep.send(message.data)


def run(name, *arguments):
    return asyncio.run(asyncio.wait_for(globals()[name](*arguments), PATIENCE))


if __name__ == "__main__":
    serve(run)
