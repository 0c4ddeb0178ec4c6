"""A worker's life: its listener, its jobs, and the ways in which it ends."""

from functools import partial

from aioucx.config.credentials import Credentials
from aioucx.engine.admission import CLOSING, NOT_LISTENING, Admission
from aioucx.engine.attempt import Attempts
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.engine.lifecycle.close import Close, ListenerClose
from aioucx.engine.lifecycle.delivery import Delivery
from aioucx.engine.lifecycle.ending import Ending, Scope
from aioucx.engine.lifecycle.jobs import Job, Jobs
from aioucx.engine.lifecycle.listener import Listener
from aioucx.engine.lifecycle.shutdown import Shutdown
from aioucx.engine.observe.waits import LongWaits
from aioucx.errors import EndpointClosedError, PeerLostError
from aioucx.protocol.operations import Operation


class Lifecycle:
    """Its public methods are commands, but for those that the rest of the engine calls.

    Attributes:
        closing: It takes no new connection, and has its driver stop with the last.
        endings: Those under way. They need their timers even after the driver has stopped.
    """

    def __init__(
        self, context: Context, admission: Admission, attempts: Attempts, long_waits: LongWaits
    ) -> None:
        self.closing = False
        self.jobs = Jobs(context)
        self.endings: dict[Ending, None] = {}
        self._context = context
        self._admission = admission
        self._attempts = attempts
        self._long_waits = long_waits
        self._scope = Scope(context, self.jobs, self._handle_ending_done)
        self._is_private = self._discards = False

    @property
    def listener(self) -> Listener | None:
        return self._admission.listener

    @property
    def holds_accepted(self) -> bool:
        """Whether a peer may lack a message whose `send` has returned. Any thread may ask."""
        return any(each.holds_accepted for each in list(self._context.connections.values()))

    def make_private(self) -> None:
        """From now on it closes by itself, with its last listener or connection."""
        self._is_private = True
        self.stop_if_done()

    def listen(self, listener: Listener, credentials: Credentials | None) -> None:
        self._admission.listen(listener, credentials)

    def close_listener(self, listener: Listener) -> None:
        if listener is self.listener:
            self._admission.stop_listening(NOT_LISTENING)
            listener.close(self._context.name)
            self.stop_if_done()

    def shut_down(self, listener: Listener, caller: object, grace: float, now: float) -> Operation:
        shutdown = Shutdown(self._scope, listener, caller, grace, now)
        self.close_listener(listener)
        return self._begin(shutdown, now)

    def leave_listener(
        self, listener: Listener, caller: object, fault: str, now: float
    ) -> Operation:
        """End the listener's `with` block."""
        self.close_listener(listener)
        return self._begin(ListenerClose(self._scope, listener, caller, fault), now)

    def close(self, caller: object, fault: str, outlives_caller: bool, now: float) -> Operation:
        self._discards = True
        self._refuse_more()
        return self._begin(Close(self._scope, caller, fault, outlives_caller), now)

    def abort(self, reason: str = "") -> None:
        self._discards = True
        self._refuse_more()
        for connection in list(self._context.connections.values()):
            connection.abort(reason)
        self._discard_unread()

    def deliver(self, now: float, only: Connection | None = None) -> Operation:
        connections = list(self._context.connections.values()) if only is None else [only]
        return self._begin(Delivery(self._scope, connections, now), now)

    def end_job(self, job: Job, fault: str) -> None:
        self.jobs.end(job, fault)
        self._note_change()

    # What the rest of the engine calls.

    def handle_opened(self, connection: Connection, accepted: bool) -> None:
        context, listener = self._context, self.listener
        context.post(partial(context.driver.handle_opened, connection))
        connection.log("info", "accepted" if accepted else "connected")
        self._long_waits.watch(context.now)
        if accepted and listener is not None:
            listener.add(connection)
            if listener.handler is not None:
                self.jobs.start_handler(connection, listener.handler)

    def handle_closed(self, connection: Connection) -> None:
        if connection.is_known:
            self._context.post(partial(self._context.driver.handle_closed, connection))
            if connection.loss is None and isinstance(connection.cause, PeerLostError):
                connection.log("warning", "peer lost", cause=str(connection.cause))
            elif connection.loss is None:  # a loss is the driver's to report
                connection.log("info", "closed", cause=str(connection.cause))
            if connection.listener is not None:
                connection.listener.remove(connection)
            self.jobs.handle_closed(connection)
        self._note_change()
        self.stop_if_done()

    def handle_read_out(self, connection: Connection) -> None:
        """The worker's receives have taken the last message that will come through it."""
        if connection.listener is not None:
            connection.listener.departed.pop(connection, None)
        self._context.post(partial(self._context.driver.handle_read_out, connection))

    def handle_peer_reset(self, connection: Connection, discarded: int) -> None:
        """Only an endpoint's own calls raise for that, and a sink makes none."""
        listener = connection.listener
        if listener is None:
            is_unowned = bool(connection.peer.worker_id)  # it came by our packed address
        else:
            is_unowned = listener.is_unowned(connection)
        if discarded and (is_unowned or self._context.matcher.serial):
            connection.log("warning", "a peer's reset discarded unread messages", count=discarded)

    def stop_if_done(self) -> None:
        context = self._context
        if context.connections or self._attempts:
            return
        if self.closing:
            while context.domain.mappings:
                context.domain.mappings.popitem()[1].end()
            context.post(context.driver.stop)
        elif self._is_private and self.listener is None:
            self._refuse_more()

    def _begin(self, ending: Ending, now: float) -> Operation:
        self.endings[ending] = None
        ending.look(now)
        return ending

    def _note_change(self) -> None:
        for ending in self.endings:
            ending.look_soon()

    def _handle_ending_done(self, ending: Ending) -> None:
        del self.endings[ending]
        self._note_change()
        if self._discards and not self.endings:
            self._discard_unread()
        self.stop_if_done()

    def _refuse_more(self) -> None:
        if not self.closing:
            context, listener = self._context, self.listener
            self.closing = self._admission.closing = True
            context.matcher.finish(EndpointClosedError(f"the worker on {context.name} is closed"))
            self._admission.stop_listening(CLOSING)
            if listener is not None:
                listener.close(context.name)
            self._attempts.fail_all("the worker was closed")
            self.stop_if_done()

    def _discard_unread(self) -> None:
        """Drop the messages that ended connections left for the worker's receives."""
        for inbox in list(self._context.matcher.ready):
            inbox.connection.abort()
