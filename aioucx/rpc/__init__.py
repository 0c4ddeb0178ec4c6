"""Remote calls and streams, by name. Arguments and results travel as `send_obj` carries them."""

from aioucx.rpc.client import Client, RemoteError
from aioucx.rpc.server import Server, caller, serve

__all__ = ["Client", "RemoteError", "Server", "caller", "serve"]
