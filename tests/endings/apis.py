"""One way to write a scenario for both APIs: as a coroutine, which under `sync` never suspends."""

import asyncio
import contextlib
import inspect
import time

import aioucx
from aioucx import sync

HOST = "127.0.0.1"


async def do(result):
    """The result of a call of either API."""
    return await result if inspect.isawaitable(result) else result


@contextlib.asynccontextmanager
async def block(manager):
    """`with` or `async with`, on an object or on the call that gives it."""
    manager = await do(manager)
    async with contextlib.AsyncExitStack() as stack:
        is_async = hasattr(manager, "__aenter__")
        yield await do((stack.enter_async_context if is_async else stack.enter_context)(manager))


class Asyncio:
    name = "asyncio"
    Worker = aioucx.Worker
    connect = staticmethod(aioucx.connect)
    listen = staticmethod(aioucx.listen)
    run = staticmethod(asyncio.run)
    sleep = staticmethod(asyncio.sleep)

    @staticmethod
    def handler(function):
        return function


class Blocking:
    name = "sync"
    Worker = sync.Worker
    connect = staticmethod(sync.connect)
    listen = staticmethod(sync.listen)

    @staticmethod
    def run(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("a blocking scenario has suspended")

    @staticmethod
    async def sleep(seconds):
        time.sleep(seconds)

    @classmethod
    def handler(cls, function):
        return lambda endpoint: cls.run(function(endpoint))


APIS = {api.name: api for api in (Asyncio, Blocking)}


async def until(api, condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        await api.sleep(0.002)


def numbered(count, size=0):
    return [str(number).encode().ljust(size) for number in range(count)]


def read_to_end(endpoint):
    """A blocking endpoint's messages, and the error that follows them."""
    messages = []
    while True:
        try:
            messages.append(endpoint.recv(timeout=30).data)
        except aioucx.Error as error:
            return messages, error


def payload(number):
    """Mostly small, and now and then a rendezvous."""
    return str(number).encode().ljust(300_000 if number % 64 == 63 else 10 + number % 7 * 500)
