"""grpc.aio, with msgpack in place of protocol buffers. It has only calls."""

import grpc
import msgpack

from bench.stacks.base import HOST, BaseStack, Method


class Stack(BaseStack):
    version = grpc.__version__

    async def serve_calls(self, method: Method) -> int:
        async def handle(request: object, context: object) -> object:
            return await method(request)

        handler = grpc.unary_unary_rpc_method_handler(
            handle, msgpack.unpackb, msgpack.Packer().pack
        )
        service = grpc.method_handlers_generic_handler("Bench", {"Method": handler})
        self._server = grpc.aio.server(handlers=[service])
        port = self._server.add_insecure_port(f"{HOST}:0")
        await self._server.start()
        return port

    async def caller(self, port: int) -> Method:
        self._channel = grpc.aio.insecure_channel(f"{HOST}:{port}", [("grpc.enable_http_proxy", 0)])
        return self._channel.unary_unary("/Bench/Method", msgpack.Packer().pack, msgpack.unpackb)
