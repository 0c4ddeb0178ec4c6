"""Many TLS clients dial one listener at once, as after its restart: `python -m bench.crowd`.

Each client has a socket of its own, and exchanges one message. Its worker exists beforehand, as it
would at a restart. The command fails if a client does not get in, or if aioucx takes more than
twice as long as asyncio's streams.
"""

import asyncio
import gc
import logging
import resource
import ssl
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import trustme
import typer
import uvloop

import aioucx
from aioucx.cli.children import Pipe, child_processes

HOST = "127.0.0.1"
MESSAGE = b"8 bytes."
MOST_TIME = 2.0  # as a multiple of the streams'


def main(clients: Annotated[int, typer.Option(min=1, max=10_000)] = 2000) -> None:
    """Race aioucx against asyncio's streams, with the same key at both ends."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder:
        key_file, authority = Path(folder, "key.pem"), trustme.CA()
        key_file.touch(0o600)
        key_file.write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
        print("stack    got in  seconds")
        results = {}
        for stack in "streams", "aioucx":
            got_in, seconds = results[stack] = uvloop.run(_race(stack, clients, str(key_file)))
            print(f"{stack:8} {got_in:6,} {seconds:8.2f}", flush=True)
    ratio = seconds / results["streams"][1]
    print(f"aioucx took {ratio:.2f} times as long.")
    raise typer.Exit(0 if got_in == clients and ratio <= MOST_TIME else 1)


async def _race(stack: str, clients: int, key_file: str) -> tuple[int, float]:
    from bench import crowd  # by its real name, not as `__main__`, for the child to import

    config = aioucx.Config(key_file=key_file)
    context = _context(ssl.PROTOCOL_TLS_CLIENT, key_file)

    async def by_streams(_: int) -> None:
        reader, writer = await asyncio.open_connection(HOST, port, ssl=context)
        cleanup.callback(writer.transport.abort)
        writer.write(MESSAGE)
        await reader.readexactly(len(MESSAGE))

    async def by_aioucx(index: int) -> None:
        endpoint = await workers[index].connect(HOST, port)
        await endpoint.send(MESSAGE)
        await endpoint.recv()

    async with child_processes() as children, AsyncExitStack() as cleanup:
        serve = getattr(crowd, f"serve_{stack}")
        server = await children.start(stack, serve, key_file=key_file, clients=clients)
        workers = [aioucx.Worker(config=config) for _ in range(clients * (stack == "aioucx"))]
        for worker in workers:
            cleanup.callback(worker.abort)
        gc.freeze()  # real clients would not share one collector
        port, started = await server.receive(), time.perf_counter()
        dial = by_streams if stack == "streams" else by_aioucx
        errors = await asyncio.gather(*map(dial, range(clients)), return_exceptions=True)
        return errors.count(None), time.perf_counter() - started


async def serve_aioucx(parent: Pipe, key_file: str, clients: int) -> None:
    async def echo(endpoint: aioucx.Endpoint) -> None:
        async for message in endpoint:
            await endpoint.send(message.data)

    async with await aioucx.listen(echo, HOST, config=aioucx.Config(key_file=key_file)) as listener:
        logging.getLogger("aioucx").setLevel(logging.ERROR)  # the clients abort in the end
        parent.send(listener.port)
        await asyncio.Future()


async def serve_streams(parent: Pipe, key_file: str, clients: int) -> None:
    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers.append(writer)
        writer.write(await reader.readexactly(len(MESSAGE)))

    writers: list[asyncio.StreamWriter] = []
    context = _context(ssl.PROTOCOL_TLS_SERVER, key_file)
    context.num_tickets = 0
    server = await asyncio.start_server(echo, HOST, 0, ssl=context, backlog=clients)
    parent.send(server.sockets[0].getsockname()[1])
    await asyncio.Future()


def _context(protocol: int, key_file: str) -> ssl.SSLContext:
    """As aioucx makes one from a key file: each side verifies the other."""
    context = ssl.SSLContext(protocol)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_cert_chain(key_file)
    context.load_verify_locations(key_file)
    return context


if __name__ == "__main__":
    typer.run(main)
