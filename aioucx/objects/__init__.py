"""Python values as messages. Unlike pickle, reading one runs no code of the sender's choice.

Use `register` to let your own types travel. Use `encode` and `decode` to encode once for many
peers, or to learn a message's size before it is sent.
"""

from aioucx.objects.decoding import decode
from aioucx.objects.encoding import encode
from aioucx.objects.registry import register

__all__ = ["decode", "encode", "register"]
