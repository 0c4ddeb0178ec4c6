"""What the programs share. Each prints what it sees, which must equal the `.txt` beside it."""

import asyncio
import inspect

import aioucx.integrations.ucxx as ucxx


class Server:
    """A listener whose plain handler stores each endpoint."""

    def __init__(self):
        self.accepted = asyncio.Queue()
        self.listener = ucxx.create_listener(self.accepted.put_nowait)

    async def pair(self):
        client = await ucxx.create_endpoint("127.0.0.1", self.listener.port)
        return client, await self.accepted.get()


async def show(label, action):
    """Print what `action()` gives, awaited if need be, or the type of what it raises."""
    try:
        result = action()
        print(f"{label}:", await result if inspect.isawaitable(result) else result)
    except Exception as error:
        print(f"{label}: raises", type(error).__name__)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)


async def text(endpoint, **tag):
    buffer = bytearray(32)
    await endpoint.recv(buffer, **tag)
    return buffer.rstrip(b"\0").decode()
