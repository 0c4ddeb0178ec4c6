"""pyzmq's blocking PAIR sockets over `ipc://`, its fastest transport between processes."""

import os

import zmq

from bench.stacks import pyzmq


class Stack(pyzmq.Stack):
    """The server's process id stands in for a port."""

    def _bind(self, sock: zmq.Socket) -> int:
        sock.bind(self._address(os.getpid()))
        return os.getpid()

    def _address(self, port: int) -> str:
        return f"ipc://@aioucx-bench-{port}"  # an abstract name, which leaves no file behind
