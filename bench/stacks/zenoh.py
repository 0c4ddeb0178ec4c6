"""zenoh's blocking calls: two peers on loopback, with scouting off and a key for each direction."""

import json
import socket
import threading
import time
from functools import partial
from importlib.metadata import version

import zenoh

from bench.patterns.base import SMALL, TICK
from bench.stacks.base import HOST, BaseStack, BlockingCall, BlockingHandler, BlockingLink

_TO_SERVER, _TO_CLIENT = "bench/server", "bench/client"


class SessionLink(BlockingLink):
    def __init__(self, session: zenoh.Session, outgoing: str, incoming: str) -> None:
        self._session = session
        self._outgoing = outgoing
        self._subscriber = session.declare_subscriber(incoming)

    def sender(self, payload: bytes) -> BlockingCall:
        publisher = self._session.declare_publisher(
            self._outgoing,
            congestion_control=zenoh.CongestionControl.BLOCK,  # the default drops messages
            express=len(payload) <= len(SMALL),  # a ping or an answer does not wait for a batch
        )
        while not publisher.matching_status.matching:  # until then, a message would go nowhere
            time.sleep(TICK)
        return partial(publisher.put, zenoh.ZBytes(payload))

    def receiver(self, size: int) -> BlockingCall:
        receive = self._subscriber.recv
        return lambda: receive().payload.to_bytes()


class Stack(BaseStack):
    """It holds the session, which closes when it is dropped."""

    version = version("eclipse-zenoh")

    def listen_blocking(self, handler: BlockingHandler) -> int:
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        self._session = _open(listen=[f"tcp/{HOST}:{port}"], connect=[])
        link = SessionLink(self._session, _TO_CLIENT, _TO_SERVER)
        threading.Thread(target=handler, args=[link], daemon=True).start()
        return port

    def connect_blocking(self, port: int) -> BlockingLink:
        self._session = _open(listen=[], connect=[f"tcp/{HOST}:{port}"])
        return SessionLink(self._session, _TO_SERVER, _TO_CLIENT)


def _open(listen: list[str], connect: list[str]) -> zenoh.Session:
    settings = {
        "mode": "peer",
        "listen": {"endpoints": listen},
        "connect": {"endpoints": connect},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}, "delay": 0},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(settings)))
