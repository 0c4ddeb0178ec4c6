"""Reads and writes the headers of datagrams and frames.

Where `codec.pyx` is compiled it takes this module's place, with the same interface.
"""

from aioucx.wire.datagrams import HEADER
from aioucx.wire.frames import FRAME

COMPILED: bool = False
"""Whether aioucx runs with its extension modules, and not as plain Python."""

unpack_header = HEADER.unpack_from
"""`(buffer, at)` gives `(index, length, kind, generation, connection_id, psn, ack, room)`."""
pack_header = HEADER.pack
unpack_frame = FRAME.unpack_from
"""`(buffer, at)` gives `(code, length, word)`."""
pack_frame = FRAME.pack
