"""Servers that answer, and clients that ask."""

import asyncio


async def echo(ep):
    async for message in ep:
        await ep.send(message.data, message.tag)


async def echo_until_an_error(ep):
    while True:
        message = await ep.recv()
        await ep.send(message.data, message.tag)


async def echo_in_a_task_group(ep):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(echo_until_an_error(ep))


def held_by(gate, handler=echo):
    async def serve(ep):
        await gate.wait()
        await handler(ep)

    return serve


async def ask(ep, count=3):
    for tag in range(count):
        await ep.send(b"request", tag)
    await ep.flush()


async def answers(ep):
    return [message.tag async for message in ep]


def crash(worker):
    """Close its port without a word, as a killed process does."""
    with worker._driver.hold():
        worker._driver.stop()
