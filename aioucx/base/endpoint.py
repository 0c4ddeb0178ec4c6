"""An endpoint's calls."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, cast

from aioucx.base import arguments, outcomes, rma
from aioucx.base.arguments import BufferLike
from aioucx.base.message import Message
from aioucx.base.probe import BaseProbe
from aioucx.base.steps import Steps
from aioucx.base.stream import StreamReader
from aioucx.engine import (
    ALL_BITS,
    GRACE,
    STREAM_CHANNEL,
    TAG_CHANNEL,
    Access,
    Buffer,
    Connection,
    Operation,
    ProbeResult,
    ProtocolRange,
    Receive,
    Send,
)
from aioucx.errors import EndpointClosedError, EndpointResetError, Error, PeerLostError
from aioucx.inspection import EndpointSnapshot
from aioucx.net.names import plain_address
from aioucx.runtime.interrupts import call_interruptibly
from aioucx.stats import Stats

if TYPE_CHECKING:
    from aioucx.base.worker import BaseWorker

MessageT = TypeVar("MessageT", bound=Message[Any])
ProbeT = TypeVar("ProbeT", bound=BaseProbe[Any])


class BaseEndpoint(Generic[MessageT, ProbeT]):
    """What the endpoints of both APIs share."""

    _message_type: Callable[[Any, int, Any], MessageT]
    _probe_type: Callable[[Any, ProbeResult], ProbeT]

    def __init__(self, worker: "BaseWorker[Any, Any, Any]", connection: Connection) -> None:
        self.worker = worker
        self._connection = connection
        self._max_size = worker.config.max_message_size
        self._stream: StreamReader | None = None
        self._guard = worker._driver.guard
        self._driver = worker._driver

    def __del__(self) -> None:
        # Nobody can read what an ended connection left in its stream, so its credit must come back.
        is_whole = hasattr(self, "_driver")  # else `__init__` was interrupted
        if is_whole and self._connection.ended and self._connection.holds_credit:
            self._driver.defer(self._connection.abort)

    def __repr__(self) -> str:
        return f"<Endpoint to {self._connection.name}{', closed' if self.closed else ''}>"

    @property
    def name(self) -> str:
        """What errors, logs and `inspect` call the peer: its address, unless you set another."""
        return self._connection.name

    @name.setter
    def name(self, name: str) -> None:
        self._connection.name = arguments.text(name, "name")

    @property
    def local_address(self) -> tuple[str, int]:
        """This side's host and port. Behind a NAT, the peer sees different ones."""
        return plain_address((self._connection.route.local_host, self.worker.port))

    @property
    def peer_address(self) -> tuple[str, int]:
        """The peer's host and port. They follow a peer that moves, as behind a NAT."""
        return plain_address(self._connection.address)

    @property
    def peer_certificate(self) -> dict[str, Any] | None:
        """As `ssl.SSLSocket.getpeercert()`. It is `None` without TLS, or if the peer has none."""
        return self._connection.peer_certificate

    @property
    def authenticated(self) -> bool:
        """Whether the peer is known: our own user or root on this host, or a holder of the key
        file or of a verified certificate.

        It is false for a peer that only `insecure` let in, and for another user's or host's TLS
        client that showed no certificate.
        """
        return self._connection.is_authenticated

    @property
    def cipher(self) -> tuple[str, str, int] | None:
        """As `ssl.SSLSocket.cipher()`. It is `None` without TLS."""
        return self._connection.cipher

    @property
    def uid(self) -> int:
        """A random 64-bit number that is the same at both ends of this connection."""
        return self._connection.uid

    @property
    def closed(self) -> bool:
        """Whether it was closed here, or the peer has ended. Messages may still be unread."""
        return self._connection.cause is not None

    def stats(self) -> Stats:
        """A snapshot of this endpoint's counters."""
        return self._connection.stats()

    def inspect(self) -> EndpointSnapshot:
        """A snapshot of the calls that wait, what they wait for, and the unread messages.

        Print the result to read it. Any thread may call this.
        """
        return self._driver.engine.inspect_connection(self._connection, self._driver.now())

    def protocol_table(self) -> tuple[ProtocolRange, ...]:
        """Which protocol carries which sizes of message to this peer."""
        return self._connection.selection.ranges

    def try_send(self, data: BufferLike, tag: int = 0) -> bool:
        """Send without waiting, or else return `False`. The buffer may be reused at once.

        If the endpoint lacks credit, this asks the peer for more, so a later try may succeed. A
        message that would go by rendezvous is never sent. It raises as `send` does.
        """
        driver = self._driver
        if driver.is_reentered:
            return False
        if self._send_inline(data, tag, False):
            return True
        with driver.begin_call(), arguments.readable(data) as view:
            now = driver.now()
            if self._guard.run(
                self._connection.send_or_ask, int(tag), view, driver.packs(now), now
            ):
                return True
            if (error := self._usable().refusal) is not None:
                self._raise_send_error(error)
        return False

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> ProbeT | None:
        """Describe the message that `recv` would get, if one has come.

        With `remove`, the message is reserved for you: only the probe's `recv` or `recv_into` can
        get it.
        """
        tag, mask = arguments.tag_and_mask(tag, mask)
        with self._driver.begin_call():
            found = self._guard.run(self._usable().probe, TAG_CHANNEL, tag, mask, bool(remove))
            return None if found is None else type(self)._probe_type(self, found)

    def fence(self) -> None:
        """Make later puts, gets and atomics take effect after all that have begun."""
        with self._driver.begin_call():
            self._guard.run(self._usable().fence)

    def abort(self, reason: str = "") -> None:
        """End the connection at once. The peer gets a `PeerLostError`, with the `reason` in it."""
        self._driver.end(self._connection.abort, arguments.text(reason, "reason"))

    # Sending.

    def _send_inline(self, data: BufferLike, tag: int, awaited: bool) -> int:
        """Copy a small message if nothing stands in its way. The result is false if not."""
        if type(tag) is not int or not 0 <= tag <= ALL_BITS:
            tag = arguments.unsigned(tag, "tag")
        if type(data) is bytes or type(data) is bytearray:
            return self._driver.send_inline(self._connection, tag, data, awaited)
        with arguments.readable(data) as view:
            return self._driver.send_inline(self._connection, tag, view, awaited)

    def _send(
        self,
        buffers: Sequence[BufferLike],
        tag: int,
        *,
        channel: int = TAG_CHANNEL,
        sync: bool = False,
        name: str = "data",
    ) -> Steps[None]:
        """Lend buffers to the engine for one message."""
        tag, parts, driver = arguments.unsigned(tag, "tag"), list[Buffer](), self._driver
        try:
            for each in buffers:
                parts.append(each if type(each) is bytes else arguments.readable(each, name))
            now, start = driver.now(), self._connection.send
            send = self._guard.run(start, channel, tag, [*parts], sync, driver.packs(now), now)
            yield from self._finish_sends([send])
        finally:
            for part in parts:  # or a traceback would keep a bytearray from being resized
                if isinstance(part, memoryview):
                    part.release()

    def _send_vectored(self, buffers: Iterable[BufferLike], tag: int) -> Steps[None]:
        return self._send(call_interruptibly(list, buffers), tag, name="each of buffers")

    def _stream_send(self, data: BufferLike) -> Steps[None]:
        with arguments.readable(data) as view:
            if view:
                yield from self._send([view], 0, channel=STREAM_CHANNEL)

    def _finish_sends(self, sends: list[Send]) -> Steps[None]:
        """Wait for the sends of one message."""
        for send in sends:
            yield send
            if send.error is not None:
                self._raise_send_error(send.error)
        if self._driver.delivers_at_once:
            deliver = self._driver.lifecycle.deliver
            yield self._guard.run(deliver, self._driver.now(), self._connection)
            if self._connection.loss is not None:
                self._raise_error(self._connection.loss)

    def _send_eof(self) -> Steps[None]:
        yield from self._finish(self._usable().send_eof, self._driver.now())

    def _flush(self) -> Steps[None]:
        now = self._driver.now()
        yield from self._finish(self._connection.flush, self._driver.packs(now), now)

    def _drain(self) -> Steps[None]:
        yield from self._finish(self._connection.drain, self._driver.now())

    def _reset(self) -> Steps[None]:
        yield from self._finish(self._connection.reset, self._driver.now())

    # Receiving.

    def _recv(self, tag: int | None, mask: int, max_size: object) -> Steps[MessageT]:
        tag, mask = arguments.tag_and_mask(tag, mask)
        limit = arguments.size_limit(max_size, self._max_size)
        receive = self._guard.run(self._connection.recv, TAG_CHANNEL, tag, mask, limit, None)
        yield receive
        return self._message(receive)

    def _recv_into(self, buffer: BufferLike, tag: int | None, mask: int) -> Steps[MessageT]:
        tag, mask = arguments.tag_and_mask(tag, mask)
        start = self._connection.recv
        with (
            memoryview(buffer) if type(buffer) is bytearray else arguments.writable(buffer) as view
        ):
            receive = self._guard.run(start, TAG_CHANNEL, tag, mask, len(view), view)
            yield receive
        return self._message(receive)

    def _fetch(
        self, claim: ProbeResult, limit: int, buffer: memoryview | None = None, *, told: bool = True
    ) -> Steps[MessageT]:
        """Receive a claimed message. An error counts as reported if the application is `told`."""
        receive = self._guard.run(claim.recv, limit, buffer)
        yield receive
        self._driver.run_cleanup(claim.drop)
        error = receive.error
        is_stale = isinstance(error, EndpointResetError) and (
            error is not self._connection.unreported_reset
        )
        if error is not None and (is_stale or not told):
            raise self._about_us(error)
        return self._message(receive)

    def _stream_recv(self, size: int, exact: bool) -> Steps[bytearray]:
        size, self._stream = arguments.unsigned(size, "size"), self._stream or StreamReader()
        return cast(bytearray, (yield from self._stream.read(self, size, exact, None)))

    def _stream_recv_into(self, buffer: BufferLike, exact: bool) -> Steps[int]:
        self._stream = self._stream or StreamReader()
        with arguments.writable(buffer) as view:
            return cast(int, (yield from self._stream.read(self, len(view), exact, view)))

    def _message(self, receive: Receive) -> MessageT:
        if receive.error is not None:
            self._raise_error(receive.error)
        return type(self)._message_type(receive.data, receive.tag, self)

    def _check_clean_end(self, error: EndpointClosedError) -> None:
        """An iteration ends quietly with this error, unless our own abort has cut it short."""
        if self._connection.dropped_unread:
            raise error

    # Remote memory.

    def _put(self, data: BufferLike, key: BufferLike, offset: int) -> Steps[None]:
        with arguments.readable(data) as view:
            yield from self._access(rma.transfer("put", view, key, offset))

    def _get(self, buffer: BufferLike, key: BufferLike, offset: int) -> Steps[None]:
        with arguments.writable(buffer) as view:
            yield from self._access(rma.transfer("get", view, key, offset))

    def _access(self, access: Access) -> Steps[int]:
        now = self._driver.now()
        yield from self._finish(self._connection.access, access, self._driver.packs(now), now)
        return access.value

    # Ending.

    def _close(self) -> Steps[None] | None:
        return self._begin_close("", outlives_caller=False)

    def _leave(self, error: BaseException | None) -> Steps[None] | None:
        """The end of a `with` block. One that is being finalised cannot wait."""
        if self._driver.forked:
            return None
        fault = outcomes.fault_of(error, self._connection)
        return self._begin_close(fault, True, may_wait=not isinstance(error, GeneratorExit))

    def _begin_close(
        self, fault: str, outlives_caller: bool, may_wait: bool = True
    ) -> Steps[None] | None:
        grace = GRACE if fault else math.inf
        if may_wait and not self._driver.is_reentered:
            return self._finish_close(grace, fault, outlives_caller)
        self._driver.defer(self._connection.close, grace, fault)
        return None

    def _finish_close(self, grace: float, fault: str, outlives_caller: bool) -> Steps[None]:
        """After a clean close, raise any loss that is news."""
        connection, driver = self._connection, self._driver
        driver.check_caller()
        # By now: another caller's error does not excuse a close that is under way.
        told = connection.end_reported or connection.aborted
        driver.run_cleanup(connection.close, grace, fault)
        try:
            yield from self._wait_closed()
        except BaseException:
            if outlives_caller:
                driver.run_cleanup(connection.close, GRACE, fault)
            else:
                driver.run_cleanup(connection.abort)
            raise
        if connection.loss is not None and not (fault or told):
            connection.end_reported = True
            self._raise_error(connection.loss)

    def _wait_closed(self) -> Steps[Error]:
        if not self._connection.ended:
            with contextlib.suppress(PeerLostError):  # the worker has failed, which is an end too
                yield self._guard.run(self._connection.watch_end)
        return self._about_us(cast(Error, self._connection.cause))

    # Errors.

    def _finish(self, command: Callable[..., Operation], *given: object) -> Steps[None]:
        operation = self._guard.run(command, *given)
        yield operation
        if operation.error is not None:
            self._raise_error(operation.error)

    def _usable(self) -> Connection:
        """The connection, after raising any reset that the application has not heard of."""
        self._driver.check_caller()
        if self._connection.unreported_reset is not None:
            self._raise_error(self._connection.unreported_reset)
        return self._connection

    def _raise_send_error(self, error: Error) -> NoReturn:
        self._connection.cut_off |= isinstance(error, EndpointClosedError)
        self._raise_error(error)

    def _raise_error(self, error: Error) -> NoReturn:
        self._connection.note_reported(error)
        raise self._about_us(error) from None

    def _about_us(self, error: Error) -> Error:
        """A copy, as one error may fail many calls, each with its own traceback."""
        error = copy(error)
        error.endpoint = self
        return error

    def _log(self, level: str, event: str, **fields: object) -> None:
        self._driver.log(level, event, **self._connection.log_fields, **fields)
