"""Turns what an engine sends and reads into a trace's events. An untraced engine has none of this.

It watches from outside: it stands in for the link, and decodes datagrams for itself. Payloads,
keys, cookies and connection ids are never recorded, and under TLS neither are frames.
"""

from collections.abc import Callable, Sequence, Sized
from typing import TYPE_CHECKING, Any, Protocol

from aioucx.transport.link import Address, Link, Route, format_address
from aioucx.transport.source import Sink
from aioucx.wire import datagrams, frames
from aioucx.wire.datagrams import DATA, HALF_WRAP, HEADER, HEADER_SIZE, KIND_MASK, WRAP, Buffer
from aioucx.wire.frames import ANNOUNCEMENT, FRAME, FRAME_SIZE

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection
    from aioucx.engine.context import Context

Fields = dict[str, Any]


def _names(module: object, names: str) -> dict[int, str]:
    return {getattr(module, name): name for name in names.split()}


_DATAGRAMS = _names(
    datagrams,
    "DATA PIECE ACK PING RELEASE RESET RESET_ACK ABORT UNKNOWN HELLO "
    "CHALLENGE CONFIRM ACCEPT REJECT PATH_CHALLENGE PATH_RESPONSE",
)
_FRAMES = _names(
    frames,
    "EAGER RTS RTR DECLINE WITHDRAW CHUNK PUT_CHUNK GET_CHUNK GRANT RECALL RETURN TAKEN RNR_NAK "
    "RESUME PURE_GRANT RMA_REQUEST RMA_REPLY STOP END HOLD EOF SHUTDOWN COMMIT BLOCKED",
)
_CHANNELS = dict(zip(frames.CHANNELS, ("tagged", "stream", "active", "active data"), strict=True))
_CHUNKS = frames.CHUNK, frames.PUT_CHUNK, frames.GET_CHUNK
_OF_TRANSFERS = frames.RTR, frames.DECLINE, frames.WITHDRAW, frames.HOLD, frames.COMMIT, *_CHUNKS
_OF_CREDIT = frames.GRANT, frames.RECALL, frames.RETURN, frames.BLOCKED


class Recorder(Protocol):
    """Where events go.

    Attributes:
        active: Whether it takes any more.
    """

    active: bool

    def record(self, event: str, fields: Fields) -> bool:
        """Keep an event, with no I/O. Say whether it is the first since a `flush`."""

    def flush(self) -> None:
        """Write what is kept. This is called outside the engine."""


class FrameFollower:
    """Finds the frames of one direction of a stream, by their headers alone."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._to_skip = 0

    def feed(self, data: Buffer, at: int, end: int) -> list[Fields]:
        """The frames that start here. A run of like ones is one entry, with a count."""
        found: list[Fields] = []
        head = self._head
        while (start := at + self._to_skip) < end:
            is_rts = len(head) >= FRAME_SIZE
            needed = FRAME_SIZE + is_rts * ANNOUNCEMENT.size
            at, self._to_skip = min(start + needed - len(head), end), 0
            head += data[start:at]
            if len(head) < needed:
                break
            code, length, word = FRAME.unpack_from(head)
            if code & frames.KIND_MASK == frames.RTS and length == ANNOUNCEMENT.size and not is_rts:
                continue
            self._to_skip = 0 if is_rts else length
            _add(found, _describe_frame(code, length, word, head[FRAME_SIZE:]))
            head.clear()
        self._to_skip -= end - at
        return found


class _Watched:
    """What the tracer keeps for one epoch of a connection."""

    def __init__(self, connection: "Connection", first_psn: int) -> None:
        self.connection = connection
        self.uid = f"{connection.uid:016x}"
        self.epoch = connection.generation
        self.next_psn = first_psn & WRAP
        self.outgoing = None if connection.is_secure else FrameFollower()
        self.state: Fields = {}


class _Tap(Sink):
    """Shows the incoming stream to a function on its way."""

    def __init__(self, look: Callable[[bytearray, int, int], None], sink: Sink) -> None:
        self._look = look
        self._sink = sink

    def feed(self, data: bytearray, start: int, end: int) -> None:
        self._look(data, start, end)
        self._sink.feed(data, start, end)


class Tracer:
    """The `Link` of a traced engine.

    Attributes:
        listening: Whether the engine should give its reads to `read`.
    """

    def __init__(self, context: "Context", link: Link, recorder: Recorder) -> None:
        self.listening = True
        self._context = context
        self._recorder = recorder
        self._link = link
        self._watched: dict[int, _Watched] = {}
        context.counters.observer = self.handle_count

    @property
    def drained(self) -> bool:
        return self._link.drained

    @property
    def unsent(self) -> Sized:
        return self._link.unsent

    def send_unsent(self) -> None:
        self._link.send_unsent()

    def route(self, address: Address, source: Any) -> Route:
        return self._link.route(address, source)

    def send(self, datagram: Buffer, address: Address, source: Any) -> None:
        self._link.send(datagram, address, source)
        if self._recorder.active:
            self._note_sent(datagram, address)

    def send_parts(self, parts: Sequence[Buffer], address: Address, source: Any) -> None:
        self._link.send_parts(parts, address, source)
        if self._recorder.active:
            self._note_sent(b"".join(parts), address)

    def send_train(self, train: bytearray, stride: int, address: Address, source: Any) -> None:
        self._link.send_train(train, stride, address, source)
        if self._recorder.active:
            self._note_sent(train, address)

    def read(
        self,
        handle_read: Callable[[bytearray, int, Address, Any, float], bool],
        buffer: bytearray,
        size: int,
        address: Address,
        source: Any,
        now: float,
    ) -> bool:
        """Record datagrams, let the engine handle them, and record what that changed."""
        touched: dict[_Watched | None, None] = {}
        for id, fields, _ in _decode(buffer, size):
            watched = self._watched.get(id) if "epoch" in fields else None
            self._record("recv", watched, fields, address)
            touched[watched] = None
        self.listening = False
        answer_due = handle_read(buffer, size, address, source, now)
        self.listening = self._recorder.active
        for watched in touched:
            if watched is not None:
                self._note_state(self._watched.get(watched.connection.id))
        return answer_due

    def handle_epoch(self, connection: "Connection", sink: Sink) -> Sink:
        """An epoch begins. Return what its incoming stream is to be given to."""
        is_new = connection.id not in self._watched
        watched = self._watched[connection.id] = _Watched(connection, self._context.first_psn)
        if is_new:
            self._record("open", watched, {"peer": connection.name, "tls": connection.is_secure})
        else:
            self._record("reset", watched, {"epoch": connection.generation})
        if connection.is_secure:
            return sink
        incoming = FrameFollower()

        def follow(data: bytearray, start: int, end: int) -> None:
            if self._recorder.active:
                for frame in incoming.feed(data, start, end):
                    self._record("recv_frame", watched, frame)

        return _Tap(follow, sink)

    def handle_closed(self, connection: "Connection") -> None:
        fields = {"cause": str(connection.cause), "lost": connection.loss is not None}
        self._record("close", self._watched.pop(connection.id, None), fields)

    def handle_count(self, id: int, name: str, step: int) -> None:
        if step > 0 and name != "fc_wnd":
            self._record("count", self._watched.get(id), {"name": name})

    def _note_sent(self, buffer: Buffer, address: Address) -> None:
        for id, fields, payloads in _decode(buffer, len(buffer)):
            connection = self._context.by_peer.get((address, id)) if "epoch" in fields else None
            watched = None if connection is None else self._watched.get(connection.id)
            found: list[Fields] = []
            if watched is not None and "psn" in fields and fields["epoch"] == watched.epoch:
                if (fields["psn"] - watched.next_psn) & WRAP >= HALF_WRAP:
                    fields["repeat"] = True
                elif payloads:
                    watched.next_psn = (fields["psn"] + len(payloads)) & WRAP
                    found = _frames_in(buffer, payloads, watched.outgoing)
            self._record("send", watched, fields, address)
            for frame in found:
                self._record("send_frame", watched, frame)
            self._note_state(watched)

    def _note_state(self, watched: _Watched | None) -> None:
        if watched is None:
            return
        path, session = watched.connection.path, watched.connection.session
        state = {"window": int(path.congestion.window) * path.mtu.size}
        if watched.outgoing is not None:  # under TLS these would show the sizes of messages
            state["credit"] = session.send_credit.available
            state["unread"] = session.receiver.credit.queued
        sample = {**state, "rtt": round(path.rtt.smoothed, 6)}
        if sample != watched.state:
            watched.state = sample
            self._record("state", watched, sample)

    def _record(
        self, event: str, watched: _Watched | None, fields: Fields, address: Address = ()
    ) -> None:
        if watched is not None:
            fields = {"uid": watched.uid, **fields}
        if address and (watched is None or watched.connection.address != address):
            fields["peer"] = format_address(address)
        if self._recorder.record(event, fields):
            self._context.events.append((self._recorder.flush, False))


def _decode(buffer: Buffer, size: int) -> list[tuple[int, Fields, list[tuple[int, int]]]]:
    """Each datagram's connection id, fields and payloads. Consecutive DATA make one entry."""
    entries: list[tuple[int, Fields, list[tuple[int, int]]]] = []
    at, follows = 0, None
    while size - at >= HEADER_SIZE:
        index, length, code, epoch, id, psn, ack, lease = HEADER.unpack_from(buffer, at)
        kind, payload = code & KIND_MASK, (at + HEADER_SIZE, at + length)
        if not HEADER_SIZE <= length <= size - at or kind not in _DATAGRAMS:
            break
        at, psn = at + length, (psn + index) & WRAP
        if kind == DATA and follows == (id, epoch, psn):
            _, fields, payloads = entries[-1]
            fields["count"] += 1
            fields["size"] += length
            payloads.append(payload)
        else:
            fields = {"kind": _DATAGRAMS.get(code, _DATAGRAMS[kind]), "count": 1, "size": length}
            if kind < datagrams.HELLO:
                fields |= {"epoch": epoch, "ack": ack, "lease": lease}
            if kind in (DATA, datagrams.PIECE):
                fields["psn"] = psn
            entries.append((id, fields, [payload] if kind == DATA else []))
        follows = (id, epoch, (psn + 1) & WRAP) if kind == DATA else None
    return entries


def _frames_in(
    buffer: Buffer, payloads: list[tuple[int, int]], follower: FrameFollower | None
) -> list[Fields]:
    found: list[Fields] = []
    if follower is not None:
        for start, end in payloads:
            for frame in follower.feed(buffer, start, end):
                _add(found, frame)
    return found


def _describe_frame(code: int, length: int, word: int, announcement: bytearray) -> Fields:
    kind = code & frames.KIND_MASK
    fields: Fields = {"kind": _FRAMES.get(kind, str(kind)), "count": 1}
    if kind in (frames.EAGER, frames.RTS):
        channel = _CHANNELS.get(code & frames.CHANNEL_MASK)
        fields |= {"channel": channel, "tag": f"{word:#x}", "size": length}
    if announcement:
        fields["transfer"], fields["size"] = ANNOUNCEMENT.unpack(announcement)
        if code & (frames.PUSHED | frames.DEFERRED):
            fields["eager"] = "pushed" if code & frames.PUSHED else "deferred"
    elif kind in _OF_TRANSFERS:
        fields["transfer"] = word
    if kind in _CHUNKS or kind in _OF_CREDIT:
        fields["size"] = length if kind in _CHUNKS else word
    return fields


def _add(found: list[Fields], frame: Fields) -> None:
    """Append a frame, or add it to the last if they differ only in size."""
    if not found or {**found[-1], "count": 0, "size": 0} != {**frame, "count": 0, "size": 0}:
        found.append(frame)
        return
    found[-1]["count"] += frame["count"]
    if "size" in frame:
        found[-1]["size"] += frame["size"]
