"""What each waiting call waits for, and the log of those that only a program can help."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from aioucx.engine.attempt import Attempt
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.engine.state import CLOSING
from aioucx.engine.timers import Timer
from aioucx.engine.wait import Wait
from aioucx.inspection import WaitingCall, counted
from aioucx.protocol.flow import MESSAGE_OVERHEAD
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.matching.receive import Receive
from aioucx.protocol.operations import EndWatch, Flush, Operation
from aioucx.protocol.rma_initiator import Access
from aioucx.protocol.sender import Send
from aioucx.protocol.window import WindowSendCredit
from aioucx.transport.link import format_address
from aioucx.transport.work import MAX_ITEMS
from aioucx.units import about_size
from aioucx.wire.frames import ALL_BITS, AM_CHANNEL, AM_DATA_CHANNEL, STREAM_CHANNEL, TAG_CHANNEL

Waits = dict[Operation, None]
"""The operations that callers wait for, oldest first. The values are the driver's to use."""
_Item = TypeVar("_Item")

LONG_WAIT = 5.0  # seconds
SWEEP_INTERVAL = 2.0  # seconds
SILENCE = 0.1  # seconds without an answer, beyond two probe time-outs, that are worth a mention
_FEW = 4  # tags that are named as examples

_SENDS = {
    TAG_CHANNEL: ("send", "a receive at the peer that matches its tag"),
    STREAM_CHANNEL: ("stream_send", "the peer's program to read the stream"),
    AM_CHANNEL: ("send_am", "the peer's handler to take it"),
    AM_DATA_CHANNEL: ("send_am", "the peer's handler to fetch or decline its data"),
}


class Need(NamedTuple):
    """What a call waits for, and whether that is up to a program and not to aioucx or the path."""

    what: str
    from_program: bool = False


_REFUSED = Need("the peer's program to read, as its worker refuses more (RNR NAK)", True)


def describe(
    context: Context, operation: Operation, unread: list[Inbox], now: float
) -> tuple[WaitingCall, bool]:
    """A waiting call, and whether only a program can end its wait.

    `unread` has some of the inboxes in which a worker's receive could find a message.
    """
    connection = operation.owner if isinstance(operation.owner, Connection) else None
    tag, mask, size, age = None, ALL_BITS, None, max(now - operation.since, 0.0)
    if isinstance(operation, Receive):
        call, need, size = _describe_receive(operation, connection, unread)
        if operation.mask:
            tag, mask = operation.wanted, operation.mask
    elif isinstance(operation, Wait):
        call, need = operation.call, Need(operation.waits_for)
    elif connection is None:
        assert isinstance(operation, Attempt)
        what = "an answer from" if operation.connection is None else "the TLS handshake with"
        call, need = "connect", Need(f"{what} {format_address(operation.route.address)}")
    elif isinstance(operation, Send):
        call, need = _SENDS[operation.channel][0], _need_of_send(operation, connection)
        size = operation.size
        tag = operation.tag if operation.channel in (TAG_CHANNEL, AM_CHANNEL) else None
    elif isinstance(operation, Access):
        call = operation.name if operation.name in ("put", "get") else "atomic"
        need, size = Need("the peer's worker to carry it out"), operation.size
    else:
        call = _call_of(operation, connection)
        need = _need_of_other(call, connection)
    if operation.done:
        need = Need("its task to run, as it has its result")
    elif connection is not None and silence(context, connection, now):
        need = Need("the peer, which does not answer")
    waiting = WaitingCall(call=call, tag=tag, mask=mask, size=size, age=age, waits_for=need.what)
    return waiting, need.from_program


def busy_operations(operations: Iterable[Any]) -> Iterator[Operation]:
    """All but those that only wait for something to happen: unmatched receives and `wait_closed`.

    Those two are the crowd, so they are told apart without a call.
    """
    for each in operations:
        kind = type(each)
        if kind is Receive:
            if each.inbox is not None:
                yield each
        elif kind is not EndWatch or each.owner.cause is not None:
            yield each


def first(items: Iterable[_Item], count: int) -> list[_Item]:
    """The first few of a container that another thread may be changing."""
    while True:
        with contextlib.suppress(RuntimeError):  # it did, between two instructions of ours
            return list(islice(items, count))


def silence(context: Context, connection: Connection, now: float) -> float:
    """For how long the peer has owed us an answer, if that is unusually long. Else 0."""
    # While our own timers are overdue, its answer may lie in our socket.
    owed = min(now, context.timers.earliest) - connection.unanswered_since
    return owed if owed > SILENCE + 2 * connection.path.rtt.probe_timeout else 0.0


def inboxes_with_unread(context: Context, most: int) -> list[Inbox]:
    ready = list(context.matcher.ready)
    return list(islice((each for each in ready if each.queue.recent or each.queue.indexed), most))


class LongWaits:
    """Logs a call, once, when it has waited long for something that only a program can supply."""

    def __init__(self, context: Context, waits: Waits) -> None:
        self._context = context
        self._waits = waits
        self._timer = Timer(self._sweep)
        self._logged: set[Operation] = set()
        self._passed: set[Operation] = set()  # looked into in this round over all that wait
        self._unread_since: dict[tuple[int, int], float] = {}  # by connection id and serial number

    def watch(self, now: float) -> None:
        """Keep looking, for as long as there is a connection."""
        self._context.timers.arm(self._timer, now + SWEEP_INTERVAL)

    def _sweep(self, now: float) -> None:
        context, waits = self._context, self._waits.copy()
        if not context.connections:
            self._logged, self._passed = set(), set()
            return
        self.watch(now)
        self._logged = {each for each in self._logged if each in waits}
        unread = inboxes_with_unread(context, MAX_ITEMS)
        suspects = [*self._passed_over(waits, unread, now), *busy_operations(waits)]
        due = [
            each
            for each in dict.fromkeys(suspects)
            if now - each.since >= LONG_WAIT
            and each not in self._logged
            and each not in self._passed
        ]
        self._passed = self._passed.union(due[:MAX_ITEMS]) if len(due) > MAX_ITEMS else set()
        for operation in due[:MAX_ITEMS]:
            call, from_program = describe(context, operation, unread, now)
            if from_program:
                self._logged.add(operation)
                owner = operation.owner
                log = owner.log if isinstance(owner, Connection) else context.log
                log("warning", "a call has waited long", call=str(call))

    def _passed_over(self, waits: Waits, unread: list[Inbox], now: float) -> list[Operation]:
        """Receives beside a message that has long lain unread, as one of them has a wrong tag."""
        context, earlier = self._context, self._unread_since
        self._unread_since, receives = {}, list[Operation]()
        stale = False
        for inbox in unread:
            key = inbox.connection.id, next(iter(inbox.queue))[2]
            since = self._unread_since[key] = earlier.get(key, now)
            if now - since >= LONG_WAIT - SWEEP_INTERVAL:  # it came up to a sweep before that
                receives += islice(inbox.posted, _FEW)
                stale = True
        if stale:
            receives += islice(context.matcher.posted, _FEW)
        return [each for each in receives if each in waits]


def _describe_receive(
    receive: Receive, connection: Connection | None, unread: list[Inbox]
) -> tuple[str, Need, int | None]:
    source, transfer, call = receive.source, receive.transfer, "recv"
    if not isinstance(source, Inbox):
        call = "worker.recv"
    elif source is source.receiver.find_inbox(STREAM_CHANNEL):
        call = "stream_recv"
    if transfer is not None:
        peer = "" if connection else f" from {transfer.inbox.connection.name}"
        what = f"the rest of its message{peer}: {about_size(transfer.received)} has come"
        return call, Need(what), transfer.size
    inboxes = [source] if isinstance(source, Inbox) else unread[:_FEW]
    others = {
        tag: None
        for inbox in inboxes
        for tag, _, _ in first(inbox.queue, _FEW)
        if tag & receive.mask != receive.wanted
    }
    if not others:
        return call, Need("the peer to send" if connection else "a peer to send"), None
    tags = ", ".join(f"{tag:#x}" for tag in islice(others, _FEW))
    return call, Need(f"a message that matches: what is unread has tag {tags}", True), None


def _call_of(operation: Operation, connection: Connection) -> str:
    """The name of the call that waits for an operation which carries no data."""
    if isinstance(operation, Flush):
        return "flush"
    if operation in connection.resets.waiting:
        return "reset"
    if operation in (connection.session.eof or ()):
        return "send_eof"
    return "close" if connection.state in CLOSING else "wait_closed"


def _need_of_send(send: Send, connection: Connection) -> Need:
    session, transfer = connection.session, send.transfer
    credit, outbox, unstarted = session.send_credit, session.outbox, send in session.sender.waiting
    if transfer is not None:
        return Need(f"the path: {about_size(send.size - transfer.remaining)} has left")
    if isinstance(credit, WindowSendCredit):
        if credit.retries:
            return _REFUSED
        if unstarted:
            return Need("the peer's worker to take earlier messages, and grant a new window")
    elif unstarted and outbox.backlog and credit.available > MESSAGE_OVERHEAD:
        return Need(f"the path to take the {about_size(outbox.backlog)} ahead of it")
    if send.rendezvous and not unstarted:
        return Need(_SENDS[send.channel][1], True)
    return Need("credit: the peer must read, as its recv_budget has no more room for us", True)


def _need_of_other(call: str, connection: Connection) -> Need:
    if call == "reset":
        return Need("the peer to join the new epoch")
    if call == "wait_closed":
        return Need("the connection to end")
    session = connection.session
    for send in first(session.sender.announced.values(), 1) + first(session.sender.waiting, 1):
        need = _need_of_send(send, connection)
        earlier = f" with tag {send.tag:#x}" if send.channel == TAG_CHANNEL else ""
        return Need(f"a send{earlier}, which waits for {need.what}", need.from_program)
    if isinstance(session.send_credit, WindowSendCredit) and session.send_credit.retries:
        return _REFUSED
    window = connection.epoch.send_stream.window
    outstanding = counted(window.next_psn - window.acked_psn, "datagram")
    return Need(f"the peer to acknowledge {outstanding}")
