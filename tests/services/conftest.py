"""Servers, and the ways to them: straight, through a faulty relay, and with TLS."""

import asyncio
import socket
import sys
from asyncio.subprocess import PIPE
from functools import cache
from pathlib import Path

import pytest

import aioucx
from aioucx import pubsub, rpc
from aioucx.testing import Relay
from tests import certificates

HOST = "127.0.0.1"
PROGRAMS = Path(__file__).parent / "programs"
FAULTS = {"loss": "2%", "duplicate": "2%", "reorder": "2%"}


@cache
def tls_options():
    """For a server, for a client, and for a program."""
    own, authority = (certificates.directory() / name for name in ("service.pem", "authority.crt"))
    certificate = certificates.issue()
    certificate.private_key_and_cert_chain_pem.write_to_path(own)
    certificates.authority().cert_pem.write_to_path(authority)
    server, client = certificates.server_context(certificate), certificates.client_context()
    return {"ssl": server}, {"ssl": client}, [own, authority]


class Network:
    """Starts servers and their clients, and ends them after the test."""

    def __init__(self, cleanup, way):
        self.faulty = "faulty" in way
        self.server_options, self.client_options, self.program_arguments = {}, {}, []
        self._cleanup = cleanup
        if "tls" in way:
            self.server_options, self.client_options, self.program_arguments = tls_options()

    async def route(self, port):
        """The port that a client dials for this server."""
        if not self.faulty:
            return port
        return (await self._cleanup.enter_async_context(Relay(HOST, port, **FAULTS))).port

    async def server(self, methods, port=0, host=HOST, **options):
        return self._own(await rpc.serve(methods, host, port, **self.server_options, **options))

    async def publisher(self, port=0, host=HOST, **options):
        return self._own(await pubsub.serve(host, port, **self.server_options, **options))

    async def client(self, port, **settings):
        return await self.client_of(HOST, await self.route(port), **settings)

    async def client_of(self, *address, middleware=(), errors=(), **settings):
        options = {"middleware": middleware, "errors": errors, **self.client_options}
        client = rpc.Client(*address, config=aioucx.Config(**settings), **options)
        return await self._cleanup.enter_async_context(client)

    async def served(self, methods, **options):
        """A client of a new server."""
        return await self.client((await self.server(methods, **options)).port)

    async def subscribe(self, port, *prefixes, **settings):
        options = {"config": aioucx.Config(**settings), **self.client_options}
        events = await pubsub.subscribe(HOST, await self.route(port), *prefixes, **options)
        return await self._cleanup.enter_async_context(events)

    async def raw(self, port):
        """A plain endpoint, for a client that breaks the rules."""
        endpoint = await aioucx.connect(HOST, await self.route(port), **self.client_options)
        self._cleanup.callback(endpoint.abort)
        return endpoint

    async def spawn(self, name, port=0):
        """Start a file of `programs/`. Gives its process, and the number that it prints first."""
        command = sys.executable, "-u", PROGRAMS / f"{name}.py", port, *self.program_arguments
        process = await asyncio.create_subprocess_exec(*map(str, command), stdout=PIPE)
        self._cleanup.push_async_callback(kill, process)
        return process, int(await process.stdout.readline())

    def _own(self, server):
        self._cleanup.push_async_callback(server.shutdown, 1)
        return server


async def kill(process):
    if process.returncode is None:
        process.kill()
    await process.communicate()


@pytest.fixture
def network(request, cleanup):
    return Network(cleanup, getattr(request, "param", "straight"))


@pytest.fixture
def names(monkeypatch):
    """The loopback addresses of names that end in `.test`, which a test may change at any time."""
    table, look_up = {}, socket.getaddrinfo

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        if flags & socket.AI_NUMERICHOST or not host.endswith(".test"):
            return look_up(host, port, family, type, proto, flags)
        if host not in table:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [info for each in table[host] for info in look_up(each, port, family, type, proto)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return table
