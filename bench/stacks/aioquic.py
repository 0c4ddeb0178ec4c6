"""aioquic, with framed messages on one stream. Unlike the other stacks, it encrypts."""

import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import aioquic
from aioquic.asyncio.client import connect
from aioquic.asyncio.server import QuicServer
from aioquic.quic.configuration import QuicConfiguration
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bench.stacks.base import HOST, BaseStack, Handler, Link
from bench.stacks.streams import StreamLink

_SERVER_NAME = "localhost"
_DATAGRAM_SIZE = 1452  # fits MTU 1500; aioquic cannot go above 1,500 on any path
_WINDOW = 32 << 20  # so that flow control never holds up a 16 MiB message


class Stack(BaseStack):
    version = aioquic.__version__

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _SERVER_NAME)])
        now, day = datetime.now(UTC), timedelta(days=1)
        self._certificate = (
            x509.CertificateBuilder(name, name, self._key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(_SERVER_NAME)]), False)
            .sign(self._key, hashes.SHA256())
        )
        self._connections = AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        def on_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._tasks.append(asyncio.create_task(handler(StreamLink(reader, writer))))

        config = _configuration(is_client=False)
        config.certificate, config.private_key = self._certificate, self._key
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: QuicServer(configuration=config, stream_handler=on_stream), (HOST, 0)
        )
        return [transport.get_extra_info("sockname")[1]] * clients

    async def connect(self, port: int) -> Link:
        config = _configuration(is_client=True)
        config.cadata = self._certificate.public_bytes(serialization.Encoding.PEM)
        quic = await self._connections.enter_async_context(
            connect(HOST, port, configuration=config)
        )
        return StreamLink(*await quic.create_stream())


def _configuration(*, is_client: bool) -> QuicConfiguration:
    return QuicConfiguration(
        is_client=is_client,
        server_name=_SERVER_NAME,
        max_datagram_size=_DATAGRAM_SIZE,
        max_data=_WINDOW,
        max_stream_data=_WINDOW,
    )
