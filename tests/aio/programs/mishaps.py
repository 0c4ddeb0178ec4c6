"""Runs one scene with logging unconfigured, so that a test can see what reaches stderr."""

import asyncio
import contextlib
import gc
import sys
import warnings

import anyio

import aioucx
from aioucx.testing import Relay

HOST = "127.0.0.1"


async def echo(ep):
    async for message in ep:
        await ep.send(message.data)


@contextlib.asynccontextmanager
async def client_of(handler):
    async with aioucx.Worker(config=aioucx.Config(close_timeout=0.05)) as server:
        server.listen(handler)
        async with aioucx.Worker(config=server.config) as worker, Relay(HOST, server.port) as relay:
            yield await worker.connect(HOST, relay.port), server, relay
            worker.abort()


async def crash():
    async with client_of(lambda ep: 1 / 0) as (ep, _, _):
        await ep.wait_closed()


async def active_crash():
    async with client_of(echo) as (ep, server, _):
        server.set_am_handler(1, lambda message: 1 / 0)
        server.set_am_handler(2, lambda message: message.endpoint.send(b""))
        await ep.send_am(1)
        await ep.send_am(2)
        await ep.recv()
        await ep.close()


async def discard():
    async with client_of(lambda ep: ep.recv(tag=1)) as (ep, _, _):
        for tag in 0, 0, 1:
            await ep.send(b"", tag)
        await ep.wait_closed()


async def undelivered_reply():
    async def reply_into_silence(ep):
        await ep.recv()
        await ep.send(b"")
        await ep.recv()
        relay.drop_if = lambda _: True
        await ep.send(b"reply")
        replied.set_result(ep)

    replied = asyncio.Future()
    async with client_of(reply_into_silence) as (ep, _, relay):
        await ep.send(b"")
        await ep.recv()
        await ep.send(b"")
        await (await replied).wait_closed()
        ep.abort()


async def outlasted_shutdown():
    async with await aioucx.listen(lambda ep: asyncio.Future()) as listener:
        ep = await aioucx.connect(HOST, listener.port)
        await listener.shutdown(0.01)
        await ep.wait_closed()


async def raised_loss():
    async with client_of(echo) as (ep, server, relay):
        relay.drop_if = lambda _: True
        await ep.send(b"")
        with contextlib.suppress(aioucx.PeerTimeoutError):
            await ep.close()
        server.abort()


async def vanishing_peers():
    async def in_a_group(ep):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(echo(ep))
            tasks.create_task(ep.stream_recv(1))

    for handler in echo, in_a_group:
        async with client_of(handler) as (ep, server, _):
            server.set_am_handler(1, lambda message: message.endpoint.recv(tag=9))
            await ep.send_am(1)
            await ep.flush()
            (served,) = server.endpoints
            ep.abort()
            await served.wait_closed()


async def refusal():
    async with await aioucx.listen(screen=lambda _: "no") as listener:
        with contextlib.suppress(aioucx.ConnectError):
            await aioucx.connect(HOST, listener.port)


async def close_in_the_background():
    listener = await aioucx.listen(auto_accept=True)
    with anyio.CancelScope() as scope:
        async with await aioucx.connect(HOST, listener.port) as ep:
            scope.cancel()
    del ep
    gc.collect()
    assert [message async for message in listener.worker.messages(peers=1)] == []
    await listener.worker.close()


async def exit_in_an_active_handler():
    async def hang(message):
        hanging.set()
        await asyncio.Future()

    hanging = asyncio.Event()
    warnings.simplefilter("ignore", ResourceWarning)
    server = (await aioucx.listen(echo)).worker
    server.set_am_handler(1, hang)
    ep = await aioucx.connect(HOST, server.port)
    for _ in range(3):
        await ep.send_am(1)
    await ep.flush()
    await hanging.wait()


for scene in sys.argv[1:]:
    print("scene", scene, file=sys.stderr)
    with warnings.catch_warnings():
        asyncio.run(globals()[scene]())
