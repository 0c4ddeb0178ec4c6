"""aioucx with an array's bare bytes, by `send` and `recv`: what `send_obj` is measured against."""

from functools import partial

from bench.stacks import aioucx
from bench.stacks.base import Call


class BytesLink(aioucx.EndpointLink):
    def array_sender(self, array: object) -> Call:
        return partial(self._endpoint.send, array, self._tag)

    def array_receiver(self) -> Call:
        return partial(self._endpoint.recv, self._tag)


class Stack(aioucx.Stack):
    link = BytesLink
