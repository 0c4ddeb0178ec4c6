"""The other workers on a shared port, as one worker's engine sees them.

The kernel steers nearly every datagram to its worker. The rest come here, and are passed on: those
that a client has joined to another worker's, those that came as a worker died, and the notices and
ICMP errors that name none of our ids. A note that goes astray shows how to mend the steering.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from aioucx.engine import Address, Engine
from aioucx.net import notes
from aioucx.net.linux import QueuedError
from aioucx.net.notes import Note, Piece
from aioucx.net.udp import UdpSocket
from aioucx.runtime.pump import handle_error

if TYPE_CHECKING:
    from aioucx.net.shared import SharedSocket

REFRESH_INTERVAL = 0.01  # seconds between looks for dead siblings, while datagrams go astray
MAX_HOPS = 8  # times that a note is sent on, after which its data counts as lost on the path
BROADCAST_INTERVAL = 0.001  # seconds between notes to all siblings, on average, for each sibling
BROADCAST_BURST = 100
MAX_ERRORS = 200  # in one note

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::ffff:127.0.0.1"}


class Siblings:
    """The engine's `SharedPort`. Its methods are called from inside commands."""

    engine: Engine

    def __init__(self, udp: UdpSocket, clock: Callable[[], float]) -> None:
        socket = cast("SharedSocket", udp)
        self.tag = socket.tag
        self.is_delivering = False
        self._socket = socket
        self._clock = clock
        self._address = _LOOPBACK.get(socket.address[0], socket.address[0]), *socket.address[1:]
        self._refreshed_at = self._broadcast_at = -math.inf
        socket.on_errors = self._share_errors

    def set_listening(self, is_listening: bool) -> None:
        self._socket.set_listening(is_listening)

    def has_sibling(self, tag: int) -> bool:
        return self._socket.has_sibling(tag)

    def has_listener(self) -> bool:
        return bool(self._socket.listening_siblings())

    def sort(self, data: bytearray, address: Address, source: Any, now: float) -> None:
        """Each worker gets its part of a read in one piece, so that a peer multiplies nothing."""
        if (note := notes.unpack(data, self._socket.secret)) is not None:
            self._handle_note(note, now)
            return
        if now >= self._refreshed_at + REFRESH_INTERVAL:
            self._refreshed_at = now
            self._socket.refresh()
        parts, notices = defaultdict[int, bytearray](bytearray), bytearray()
        owner_of = self._find_owners()
        for piece in notes.split(data):
            parts[owner_of(piece)] += piece.data
            if piece.is_notice:
                notices += piece.data
        ours = parts.pop(self.tag, None)
        for tag, part in parts.items():
            self._send(Note(tag, 0, data=bytes(part), address=address, source=source))
        if notices:
            self._broadcast(Note(0, 0, data=bytes(notices), address=address, source=source))
        if ours:
            self._deliver(ours, address, source, now)

    def _find_owners(self) -> Callable[[Piece], int]:
        """We answer for the dead, whose clients so learn of it."""
        has_sibling = cache(self.has_sibling)

        @cache
        def taker() -> int:
            others = [] if self._socket.is_listening else self._socket.listening_siblings()
            return random.choice(others or [self.tag])

        def owner_of(piece: Piece) -> int:
            if piece.tag == self.tag or has_sibling(piece.tag):
                return piece.tag
            return taker() if piece.is_request else self.tag

        return owner_of

    def _handle_note(self, note: Note, now: float) -> None:
        if note.tag != self.tag:
            self._socket.correct(note.tag, note.version)
            if note.hops < MAX_HOPS and self.has_sibling(note.tag):
                self._send(note._replace(hops=note.hops + 1))
            return
        if note.data:
            self._deliver(bytearray(note.data), note.address, note.source, now)
        for fields in note.errors:
            handle_error(self.engine, QueuedError(*fields), now)

    def _deliver(self, data: bytearray, address: Address, source: Any, now: float) -> None:
        self.is_delivering = True
        self.engine.handle_read(data, len(data), address, source, now)
        self.is_delivering = False

    def _share_errors(self, errors: list[QueuedError]) -> None:
        self._broadcast(Note(0, 0, errors=tuple(map(astuple, errors[:MAX_ERRORS]))))

    def _broadcast(self, note: Note) -> None:
        """A peer can cause these, so they are rationed. What they tell is told again."""
        now = self._clock()
        earliest = max(self._broadcast_at, now - BROADCAST_BURST * BROADCAST_INTERVAL)
        if earliest <= now:
            self._broadcast_at = earliest + BROADCAST_INTERVAL
            for tag in filter(self.has_sibling, self._socket.table().members):
                self._send(note._replace(tag=tag))

    def _send(self, note: Note) -> None:
        packed = note._replace(version=self._socket.table().version).pack(self._socket.secret)
        self._socket.io.send(packed, self._address, ())
