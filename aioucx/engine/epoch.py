"""One generation of a connection: a session on top of the two halves of a stream."""

from typing import TYPE_CHECKING

from aioucx.engine.context import Context
from aioucx.engine.tls.session import TlsSession
from aioucx.errors import Error
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.session import Session
from aioucx.transport.emitter import Emitter
from aioucx.transport.path import Path
from aioucx.transport.receive_stream import ReceiveStream
from aioucx.transport.rtt import AT_ONCE, NEVER
from aioucx.transport.send_stream import SendStream
from aioucx.transport.source import Sink
from aioucx.wire import datagrams
from aioucx.wire.datagrams import ACK_NOW, CONTENDED, MalformedError

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection


class Epoch:
    """A reset replaces this object whole, so no state can leak from one epoch to the next."""

    __slots__ = ("emitter", "receive_stream", "send_stream", "session")

    def __init__(
        self,
        context: Context,
        connection: "Connection",
        generation: int,
        path: Path,
        tls: TlsSession | None,
    ) -> None:
        peer, counters = connection.peer, connection.counters
        wake = connection.wake  # one bound method for both halves
        outbox = Outbox(wake, counters) if tls is None else tls.outbox
        self.session = session = Session(context.domain, connection, outbox)
        sink: Sink = session.reader if tls is None else tls
        if context.tracer is not None:
            sink = context.tracer.handle_epoch(connection, sink)
        self.receive_stream = ReceiveStream(
            peer.first_psn, context.socket_pool, path, counters, sink, wake
        )
        self.emitter = Emitter(
            context.link,
            context.bundler,
            path,
            context.trains,
            peer.connection_id,
            generation,
            self.receive_stream,
        )
        source = outbox if tls is None else tls.flights
        self.send_stream: SendStream = SendStream(
            context.first_psn, source, self.emitter, path, counters
        )

    def handle_control(
        self, kind: int, psn: int, ack: int, room: int, body: bytearray, now: float
    ) -> None:
        """Take a datagram of the stream other than DATA."""
        believed = self.send_stream.handle_ack(ack, room, now)
        match kind & datagrams.KIND_MASK:
            case datagrams.ACK:
                if believed:
                    self.send_stream.handle_report(psn, body, now)
                    if kind & CONTENDED:
                        self.send_stream.release_idle_lease()
                if kind & ACK_NOW:
                    self.receive_stream.ack_soon()
            case datagrams.PING:
                self.receive_stream.ping = psn
                self.receive_stream.ack_soon()
            case datagrams.PIECE:
                self.receive_stream.handle_piece(kind, psn, body, now)
            case datagrams.RELEASE:
                self.receive_stream.handle_release(psn)
            case _:
                raise MalformedError("an unknown kind of datagram")

    def transmit(self, now: float, least: int) -> float:
        """Send what is due, and return the next deadline."""
        session, receive_stream = self.session, self.receive_stream
        deadline = session.send_credit.poll_timer(now) if session.send_credit.paused else NEVER
        due = self.send_stream.transmit(now, least)
        while session.sender.waiting and session.sender.start_waiting() and due != AT_ONCE:
            due = self.send_stream.transmit(now, least)
        if session.eof is not None and session.poll_eof() and due != AT_ONCE:
            due = self.send_stream.transmit(now, least)
        if receive_stream.ack_at <= now or (
            receive_stream.ack_at != NEVER and self.send_stream.awaits_quota
        ):
            self.emitter.send_ack()
        if due < deadline:  # not `min`, which costs as much as a call of our own
            deadline = due
        return receive_stream.ack_at if receive_stream.ack_at < deadline else deadline

    def end(self, error: Error) -> None:
        self.session.fail(error)
        self.receive_stream.close()
        self.send_stream.window.batches.clear()
