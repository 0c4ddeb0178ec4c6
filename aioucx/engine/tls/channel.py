"""Decides, for each TLS session of a connection, whether the right peer is at the other end."""

import hashlib
import hmac
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from aioucx.config.credentials import Credentials
from aioucx.engine.context import Context
from aioucx.engine.state import Trigger
from aioucx.engine.timers import Timer
from aioucx.engine.tls.handshakes import Handshakes
from aioucx.engine.tls.session import TlsSession
from aioucx.errors import Error, PeerTimeoutError
from aioucx.transport.rtt import MAX_PROBE_INTERVAL
from aioucx.wire import datagrams, handshake
from aioucx.wire.frames import BrokenStreamError
from aioucx.wire.greeting import SECRET_SIZE, Greeting
from aioucx.wire.handshake import Refusal, RefusalCode

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection

ECHO_PAUSE = 0.05  # seconds before a reset that we follow is first repeated to the peer
TAG_SIZE = 32  # bytes of HMAC-SHA-256
TAMPERED = Refusal(RefusalCode.OTHER, "the parameters of the handshake were changed on their way")


class Sponsor(Protocol):
    """Who answers for a connection until the application has it: its dial, or the admission."""

    def handle_secured(self) -> None:
        """Both sides have accepted each other. Call `TlsChannel.let_in`, or refuse."""

    def handle_refusal(self, refusal: Refusal) -> None:
        """The peer does not let us in."""

    def handle_failure(self, cause: str, by_tls: bool) -> None:
        """The connection will never open. This may be said more than once."""


class TlsChannel:
    """The first session confirms what went in the clear, and agrees a secret.

    Anyone on the path can forge a RESET, and clients without certificates all look alike. So each
    later session must prove that secret, and that one of the two programs asked for it.

    Attributes:
        sponsor: `None` once the application has the connection.
    """

    __slots__ = (
        "_connection",
        "_context",
        "_deadline",
        "_echo_pause",
        "_handshakes",
        "_parameters",
        "_secret",
        "_timer",
        "cipher",
        "credentials",
        "peer_certificate",
        "session",
        "sponsor",
    )

    def __init__(
        self,
        context: Context,
        handshakes: Handshakes,
        credentials: Credentials,
        sponsor: Sponsor,
        parameters: Greeting,
    ) -> None:
        self.credentials = credentials
        self.sponsor: Sponsor | None = sponsor
        self.peer_certificate: dict[str, Any] | None = None
        self.cipher: tuple[str, str, int] | None = None
        self.session: TlsSession | None = None
        self._context = context
        self._handshakes = handshakes
        self._parameters = parameters
        self._secret = b""
        handshakes.unopened += 1
        self._timer: Timer | None = None  # while the session after a reset is unproven
        self._deadline = self._echo_pause = math.inf

    @property
    def may_follow_reset(self) -> bool:
        """A server may reset as soon as it has let the client in, before that knows."""
        return self.sponsor is None or (bool(self._secret) and not self.credentials.server_side)

    def begin_epoch(self, connection: "Connection") -> TlsSession:
        self._connection = connection
        if self.session is not None:
            self._end_session()
            self._timer, now = Timer(self._handle_timer), self._context.now
            self._deadline, self._echo_pause = math.inf, ECHO_PAUSE
            self._context.timers.arm(self._timer, now)
        self.session = TlsSession(self, connection, self._handshakes)
        if not self.credentials.server_side:
            self._handshakes.request_step(self.session)
        return self.session

    def handle_own_reset(self) -> None:
        self._session.asked = True

    def handle_shaken(self) -> None:
        """TLS has accepted the peer."""
        if (version := self._session.tls.version()) != "TLSv1.3":
            raise BrokenStreamError(f"TLS 1.3 is required, and the handshake agreed on {version}")
        if self.credentials.server_side:
            return
        if self._timer is None:
            self._secret = self._context.random_bytes(SECRET_SIZE)
            self._session.greet(replace(self._parameters, secret=self._secret))
        else:
            self._session.greet(self._proving_greeting())

    def handle_greeting(self, greeting: Greeting) -> None:
        if self._timer is not None:
            self._check_reset(greeting)
        elif self.sponsor is not None and greeting.refusal:
            self.sponsor.handle_refusal(Refusal.unpack(greeting.refusal_code, greeting.refusal))
            return
        elif Greeting(client=greeting.client, server=greeting.server) != self._parameters:
            self.turn_away(TAMPERED)
            return
        elif self.credentials.server_side:
            if len(greeting.secret) != SECRET_SIZE:
                raise BrokenStreamError("its greeting has no secret")
            self._secret = greeting.secret
        if self.sponsor is None:
            self._session.open()
        else:
            self.sponsor.handle_secured()

    def let_in(self) -> None:
        """Give the connection to the application."""
        session, accepted = self._session, self.credentials.server_side
        self.peer_certificate, self.cipher = session.tls.getpeercert(), session.tls.cipher()
        if accepted:
            session.greet(self._parameters)
        self._handshakes.handle_finished(self._connection)
        self.sponsor = None
        self._connection.change_state(Trigger.SECURED)
        self._context.lifecycle.handle_opened(self._connection, accepted)
        session.open()

    def turn_away(self, refusal: Refusal) -> None:
        """Refuse a peer whose greeting has come."""
        if not self.credentials.server_side:
            raise BrokenStreamError(refusal.text)
        text = handshake.pack_reason(refusal.text)
        self._session.greet(Greeting(refusal=text, refusal_code=int(refusal.code)))
        self.refuse(refusal.text)

    def seal(self, reason: bytes) -> bytes:
        """The body of an ABORT. It is no TLS record, since earlier ones may never arrive."""
        if not (reason and self._secret):
            return b""
        tag = self._tag(reason, self.credentials.server_side)
        return tag + self._mask(reason, tag)

    def unseal(self, body: bytes) -> bytes:
        """The reason in the peer's ABORT, or nothing if that is not genuine."""
        tag = body[:TAG_SIZE]
        reason = self._mask(body[TAG_SIZE:], tag)
        genuine = hmac.compare_digest(tag, self._tag(reason, not self.credentials.server_side))
        return reason if genuine and self._secret else b""

    def refuse(self, cause: str) -> None:
        """A new client is left to read why, and to end the connection. Others are given up."""
        connection, sponsor = self._connection, self.sponsor
        self._end_session()
        if sponsor is None or not self.credentials.server_side:
            connection.transmit(self._context.now)  # the alert, for the peer's log
        if sponsor is None:
            connection.give_up(cause)
        else:
            sponsor.handle_failure(cause, self._session.rejected)

    def postpone_abort(self) -> bool:
        """Whether the peer's ABORT waits for a step, which may read the alert that explains it."""
        self._session.aborted = self._session.may_hold_alert
        return self._session.aborted

    def handle_end(self, error: Error) -> None:
        """The connection is about to end."""
        connection = self._connection
        if self._timer is not None and connection.unreported_reset is not None:
            connection.unreported_reset = error  # the reset was never shown to be the peer's
        self._end_session()
        if self.sponsor is not None:
            connection.session.receiver.tags.shared = False  # it is none of the worker's peers
            self._handshakes.forget(connection)

    def report_end(self, error: Error) -> None:
        """Nothing of the connection is left. Its sponsor, if it has one, is told for the driver."""
        if self.sponsor is not None:
            cause = str(error).removeprefix(f"gave up on {self._connection.name}: ")
            self.sponsor.handle_failure(cause, self._session.rejected)

    @property
    def _session(self) -> TlsSession:
        assert self.session is not None
        return self.session

    def _end_session(self) -> None:
        self._session.end()
        if self._timer is not None:
            self._timer.cancel()

    def _check_reset(self, greeting: Greeting) -> None:
        server_side = self.credentials.server_side
        if not hmac.compare_digest(greeting.proof, self._proof(by_server=not server_side)):
            raise BrokenStreamError("after a reset, it could not prove to be the same peer")
        if not (greeting.asked or self._session.asked):
            raise BrokenStreamError("a reset came that neither program had asked for")
        if server_side:
            self._session.greet(self._proving_greeting())
        assert self._timer is not None
        self._timer.cancel()
        self._timer = None

    def _proving_greeting(self) -> Greeting:
        return Greeting(proof=self._proof(self.credentials.server_side), asked=self._session.asked)

    def _proof(self, by_server: bool) -> bytes:
        """Good for one side of one session, so that it is of no use to whoever is shown it."""
        binding = self._session.tls.get_channel_binding("tls-unique") or b""
        claim = b"%d %d %b" % (by_server, self._connection.generation, binding)
        return hmac.digest(self._secret, claim, "sha256")

    def _tag(self, reason: bytes, by_server: bool) -> bytes:
        return hmac.digest(self._secret, b"abort %d %b" % (by_server, reason), "sha256")

    def _mask(self, text: bytes, tag: bytes) -> bytes:
        """Encrypt or decrypt, with the tag as a synthetic IV (the construction of RFC 5297)."""
        stream = hashlib.shake_256(self._secret + tag).digest(len(text))
        return bytes(a ^ b for a, b in zip(text, stream, strict=True))

    def _handle_timer(self, now: float) -> None:
        connection, session = self._connection, self._session
        timers, timeout = self._context.timers, self._context.config.peer_timeout
        self._deadline = min(self._deadline, timers.clock(now) + timeout)
        if now >= (due := timers.real_time(self._deadline)):
            problem = f"TLS with {connection.name} did not resume after a reset"
            connection.fail(PeerTimeoutError(f"{problem}, in peer_timeout={timeout:g} s"))
            return
        if not (session.asked or session.heard):
            # If the RESET was forged, the peer knows nothing of it, and would only ever drop ours.
            connection.epoch.emitter.send(datagrams.RESET)
            due = min(due, now + self._echo_pause)
            self._echo_pause = min(2 * self._echo_pause, MAX_PROBE_INTERVAL)
        assert self._timer is not None
        self._context.timers.arm(self._timer, due)
