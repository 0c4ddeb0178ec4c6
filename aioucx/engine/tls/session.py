"""One epoch's TLS session: the handshake, the greetings, and then records."""

from ssl import MemoryBIO, SSLCertVerificationError, SSLError, SSLObject, SSLWantReadError
from typing import TYPE_CHECKING

from aioucx.config.credentials import Credentials, describe
from aioucx.engine.tls.records import RECORD_SIZE, RecordReader, SealedOutbox
from aioucx.protocol.outbox import Outbox
from aioucx.transport.source import Sink
from aioucx.wire.frames import BrokenStreamError
from aioucx.wire.greeting import Greeting

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection
    from aioucx.engine.tls.channel import TlsChannel
    from aioucx.engine.tls.handshakes import Handshakes

MAX_HANDSHAKE = 256 * 1024  # bytes from the peer; OpenSSL takes a chain of up to 100 KiB
MAX_ALERT = 64  # bytes of an alert and a ChangeCipherSpec; any flight is longer
_ALERTS = {
    "unknown ca": "it does not know the authority behind our certificate",
    "certificate expired": "our certificate has expired",
    "certificate required": "it requires a client certificate",
    "bad certificate": "it does not accept our certificate",
    "protocol version": "it lacks TLS 1.3",
}


class TlsSession(Sink):
    """Until it is open, the stream carries only `flights`, and frames wait in `outbox`.

    Attributes:
        aborted: Whether the peer has aborted, which counts after the next step.
        asked: Whether our program called for the reset that began it.
        heard: Whether anything has come from the peer.
        rejected: Whether TLS itself has refused, here or at the peer.
        is_over: Whether it has failed or ended, and ignores what still comes.
    """

    __slots__ = (
        "_channel",
        "_connection",
        "_greeted",
        "_handshakes",
        "_incoming",
        "_outcome",
        "_outgoing",
        "_reader",
        "_received",
        "_shaken",
        "_stepping",
        "_tls",
        "_unread",
        "aborted",
        "asked",
        "flights",
        "heard",
        "is_over",
        "outbox",
        "rejected",
    )

    def __init__(
        self, channel: "TlsChannel", connection: "Connection", handshakes: "Handshakes"
    ) -> None:
        self.flights = Outbox(connection.wake, connection.counters)
        self.outbox = SealedOutbox(connection.wake, connection.counters)
        self.aborted = self.asked = self.heard = self.rejected = self.is_over = False
        self._channel = channel
        self._connection = connection
        self._handshakes = handshakes
        self._incoming, self._outgoing = MemoryBIO(), MemoryBIO()
        self._tls: SSLObject | None = None
        self._reader: RecordReader | None = None
        self._unread = bytearray()  # it waits for a step of the handshake
        self._outcome: Exception | None = None  # of that step
        self._received = 0
        self._stepping = self._shaken = self._greeted = False

    @property
    def tls(self) -> SSLObject:
        assert self._tls is not None
        return self._tls

    @property
    def runs_users_code(self) -> bool:
        """Whether `step` may."""
        return self._channel.credentials.context.sni_callback is not None

    @property
    def may_hold_alert(self) -> bool:
        """Whether a step other than the first is under way, or is due and may read an alert."""
        if self._tls is None or self._shaken:
            return False
        return self._stepping or 0 < len(self._unread) <= MAX_ALERT

    def feed(self, data: bytearray, start: int, end: int) -> None:
        """Take the next bytes of the stream."""
        if self._reader is not None:
            self._reader.feed(data, start, end)
            return
        if self.is_over:
            return
        self.heard = True
        self._received += end - start
        if self._received > MAX_HANDSHAKE:
            raise BrokenStreamError(f"its TLS handshake is longer than {MAX_HANDSHAKE} bytes")
        self._unread += data[start:end]
        self._connection.wake()  # the ACK beside these bytes may let more of `flights` go
        self._advance()

    def begin_step(self) -> None:
        """From here to `end_step`, only `step` touches OpenSSL's objects."""
        self._stepping, self._outcome = True, RuntimeError("it was interrupted")
        self._take_unread()

    def step(self) -> None:
        """Compute. This needs no guard."""
        try:
            tls = self._tls or self._channel.credentials.start(self._incoming, self._outgoing)
            self._tls = tls
            tls.do_handshake()
            self._outcome = None
        except Exception as error:
            self._outcome = error.with_traceback(None)

    def end_step(self) -> None:
        error, self._outcome, self._stepping = self._outcome, None, False
        if self.is_over:
            self._tls = None
            return
        self._send_flight()
        try:
            if error is None:
                self._shaken = True
                self._channel.handle_shaken()
            elif not isinstance(error, SSLWantReadError):
                raise self._rejection(error)
            self._advance()
        except BrokenStreamError as problem:
            self._channel.refuse(str(problem))
        if self.aborted:
            self._connection.handle_abort()

    def greet(self, greeting: Greeting) -> None:
        try:
            self.tls.write(greeting.pack())
        except SSLError as error:
            raise self._rejection(error) from None
        self._send_flight()

    def open(self) -> None:
        """Let frames pass, both ways."""
        epoch, plaintext = self._connection.epoch, self._handshakes.plaintext
        self.outbox.follow(self.flights, self.tls, self._outgoing)
        epoch.send_stream.take_from(self.outbox)
        self._reader = RecordReader(self.tls, self._incoming, epoch.session.reader, plaintext)
        self._reader.feed(self._unread, 0, len(self._unread))
        self._unread = bytearray()

    def end(self) -> None:
        """Free OpenSSL's memory now, as the garbage collector cannot see how much that is."""
        self.is_over, self._reader, self._tls = True, None, None
        self._incoming = self._outgoing = MemoryBIO()
        self._unread = bytearray()
        self._handshakes.cancel_step(self)

    def _advance(self) -> None:
        if self._stepping or self.is_over or self._greeted:
            return
        if not self._shaken:
            if self._unread:
                self._handshakes.request_step(self)
            return
        self._take_unread()
        try:
            record = self.tls.read(RECORD_SIZE)
        except SSLWantReadError:
            return
        except SSLError as error:
            raise self._rejection(error) from None
        self._greeted = True
        self._channel.handle_greeting(Greeting.unpack(record))

    def _rejection(self, error: Exception) -> BrokenStreamError:
        self.rejected = True
        return BrokenStreamError(_explain(error, self._channel.credentials))

    def _take_unread(self) -> None:
        self._incoming.write(self._unread)
        self._unread.clear()

    def _send_flight(self) -> None:
        if self._outgoing.pending:
            self.flights.write_message(self._outgoing.read())


def _explain(error: Exception, credentials: Credentials) -> str:
    cause = describe(error)
    _, from_peer, alert = cause.partition(" alert ")
    if isinstance(error, SSLCertVerificationError):
        cause = f"its TLS certificate is not accepted: {cause}"
    elif from_peer:
        hint = f", as {_ALERTS[alert]}" if alert in _ALERTS else ""
        cause = f"it refused the TLS handshake{hint} ({alert})"
    else:
        return f"the TLS handshake failed: {cause}"
    if credentials.key_file is not None:
        cause += f"; both sides need the same valid key_file, and ours is {credentials.key_file}"
    return cause
