"""A process that listens, dials or relays as it is told, as some user in some namespace.

Each line of its input is a call of a method of `Peer`, and is answered by a line of output.
"""

import asyncio
import json
import os
import resource
import ssl
import sys
import tempfile
from pathlib import Path

import aioucx
from aioucx import rpc
from aioucx.runtime import log
from aioucx.testing import Relay


class Peer:
    def __init__(self):
        self.workers, self.seen, self.servers = [], [], []

    async def become(self, uid):
        log.load()  # the new user may be unable to read Python's own files
        os.setresuid(uid, uid, uid)

    async def clear(self):
        for server in self.servers:
            await server.shutdown(grace=1)
        for worker in self.workers:
            worker.abort()
        self.__init__()

    async def listen(self, host, port=0, listener=True, **protection):
        worker, context = self._worker(host, port, True, **protection)
        if listener:
            worker.listen(self._echo, screen=lambda _: self.seen.append("screen"), ssl=context)
        return {"port": worker.port, "packed": worker.pack_address().hex()}

    async def connect(self, bind, host=None, port=None, packed=None, own_port=0, **protection):
        worker, context = self._worker(bind, own_port, False, **protection)
        try:
            if packed:
                self.ep = await worker.connect_address(bytes.fromhex(packed), ssl=context)
            else:
                self.ep = await worker.connect(host, port, ssl=context, wait=True)
        except aioucx.ConnectError as error:
            return {"error": str(error)}
        trust = {"server_known": self.ep.authenticated, "tls": self.ep.cipher is not None}
        return trust if packed else trust | {"client_known": await self.ask()}

    async def ask(self, timeout=30):
        """Whether the server takes us for authenticated, or `None` if it does not answer."""
        await self.ep.send(b"?")
        try:
            return (await asyncio.wait_for(self.ep.recv(), timeout)).data == b"True"
        except TimeoutError:
            return None

    async def report(self):
        return {"seen": self.seen, "endpoints": self.workers[0].stats().endpoints}

    async def relay(self, port):
        self._relay = await Relay("127.0.0.1", port).__aenter__()
        return self._relay.port

    async def remap(self):
        self._relay.remap()

    async def use_up_descriptors(self):
        log.load()
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))

    async def serve(self, host, **protection):
        async def fail():
            raise ValueError("the password is wrong")

        config, context = _protect(True, **protection)
        self.servers.append(await rpc.serve({"fail": fail}, host, 0, config=config, ssl=context))
        return self.servers[-1].port

    async def call(self, host, port, method, **protection):
        config, context = _protect(False, **protection)
        async with rpc.Client(host, port, config=config, ssl=context) as client:
            try:
                await client.call(method)
            except rpc.RemoteError as error:
                return f"{error.type_name} {error}"

    async def _echo(self, ep):
        self.seen.append("handler")
        async for _ in ep:
            await ep.send(str(ep.authenticated).encode())

    def _worker(self, host, port, is_server, **protection):
        config, context = _protect(is_server, **protection)
        self.workers.append(aioucx.Worker(host, port, config=config))
        return self.workers[-1], context


def _protect(is_server, insecure=False, key=None, shows=None, trusts=None, tls=False):
    """A config and a context. `key`, `shows` and `trusts` are the text of a key file."""
    config = aioucx.Config(insecure=insecure, key_file=key and _private_copy(key))
    if not (tls or shows or trusts):
        return config, None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED if trusts else ssl.CERT_NONE
    if shows:
        context.load_cert_chain(_private_copy(shows))
    if trusts:
        context.load_verify_locations(_private_copy(trusts))
    return config, context


def _private_copy(text):
    descriptor, path = tempfile.mkstemp(dir="/tmp")  # which every user can write to
    with open(descriptor, "w") as file:
        file.write(text)
    COPIES.append(Path(path))
    return path


COPIES = []


async def main():
    peer = Peer()
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, arguments = json.loads(line)
        print(json.dumps(await getattr(peer, method)(**arguments)), flush=True)
    for path in COPIES:
        path.unlink()
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())
