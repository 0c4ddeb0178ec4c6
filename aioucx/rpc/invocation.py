"""One call at the server, from its request to its last reply."""

import asyncio
import contextlib
import inspect
import logging
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import aioucx
from aioucx.rpc import errors, wire
from aioucx.rpc.admission import FREE_SIZE
from aioucx.rpc.calls import CLOCK_STEP, Call, served, through
from aioucx.rpc.large_request import LargeRequest
from aioucx.rpc.monitoring import OTHER
from aioucx.rpc.uploads import Upload
from aioucx.rpc.windows import WINDOW, SendWindow
from aioucx.services.messages import decode, encode, peer_name, send_quietly
from aioucx.services.tasks import spawn

if TYPE_CHECKING:
    from aioucx.rpc.session import Session

_log = logging.getLogger("aioucx.rpc")


class Invocation:
    """Runs a method in a task of its own, and answers its caller whatever happens.

    Attributes:
        task: Ends when the last reply is sent.
        window: For a stream's items.
    """

    def __init__(
        self, session: "Session", kind: int, number: int, message: bytearray | Exception
    ) -> None:
        self._session = session
        self._shared = shared = session.shared
        self._is_stream = kind in wire.STREAMS
        self._number = number
        self._call = call = Call("", shared.loop, session.endpoint)
        self._request: bytearray | Exception | None = message
        self.window: SendWindow | None = None
        self._header = wire.EMPTY_HEADER
        self._large: LargeRequest | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._uploads: tuple[Upload, ...] = ()
        self._own_error: BaseException | None = None  # the server's, as opposed to the program's
        self._wanted = True
        self._started = self._expired = self._blames_caller = False
        if type(message) is bytearray:
            try:
                if kind & wire.HEADER_BIT:
                    self._take_header(message)
                if self._header.size or len(message) > FREE_SIZE:
                    self._find_room(message, kind)
            except (aioucx.DecodeError, aioucx.TruncatedError) as error:
                self._request = error
        shared.monitor.running[call] = None
        shared.gate.note_arrival(call._began)
        self.task = spawn(self._answer(), shared.loop)

    def cancel(self) -> None:
        """Its caller wants no reply."""
        self._wanted = False
        self.task.cancel()
        # A task that is cancelled before it begins cleans up nothing.
        self.task.add_done_callback(lambda _: self._end(asyncio.CancelledError()))

    # The request.

    def _take_header(self, message: bytearray) -> None:
        call, self._header = self._call, wire.take_header(message)
        call.metadata = self._header.metadata
        if self._header.time_left is not None:
            call._deadline = call._began + self._header.time_left

    def _find_room(self, message: bytearray, kind: int) -> None:
        size, limit = self._header.size or len(message), self._shared.max_message_size
        if size > limit:
            peer = peer_name(self._call.endpoint)
            raise aioucx.TruncatedError(peer, size, limit, kind | self._number)
        data, self._request = None if self._header.size else message, None
        self._large = LargeRequest(self._session, self._number, size, data)

    async def _wait_for_turn(self) -> None:
        account, gate = self._session.account, self._shared.gate
        while True:
            if account.is_backed_up:
                self._call._state = "waiting for its client to take earlier replies"
                if self._large is not None:
                    self._large.release_room()  # which other clients may need
                await account.wait_for_replies()
            self._call._state = "waiting for its turn"
            if not gate.is_open():
                await gate.wait()
            if not account.is_backed_up:
                break
        if self._large is not None:
            self._large.retake_room()

    def _read_request(self) -> tuple[list[Any], dict[str, Any]]:
        data, self._request = self._request, None
        try:
            if not isinstance(data, bytearray):
                assert isinstance(data, Exception)
                raise data
            request = decode(data, "the call")
            if type(request) is list and len(request) == 3:
                name, args, kwargs = request
                if type(name) is str and type(args) is list and type(kwargs) is dict:
                    self._call.method = name
                    if self._header.uploads:
                        self._open_uploads(self._header.uploads, args, kwargs)
                    return args, kwargs
            raise aioucx.DecodeError("the call is not a name with arguments")
        except Exception as error:
            raise self._refusal(error) from None

    def _open_uploads(self, places: list[int | str], args: Any, kwargs: Any) -> None:
        session = self._session
        for index, place in enumerate(places):
            number = self._number + 1 + index
            if number in session.sinks or (type(place) is int and not 0 <= place < len(args)):
                raise aioucx.DecodeError("the call is not one that has room for its uploads")
            grant = partial(self._grant, index)
            upload = Upload(session.round_trip, session.account.budget, grant)
            (args if type(place) is int else kwargs)[place] = upload
            session.sinks[number] = upload.put
            self._uploads += (upload,)

    def _grant(self, index: int, size: int, _: int) -> None:
        async def send() -> None:
            if self._call._state is not None:  # nothing may follow the last reply
                await send_quietly(endpoint, notice, tag)

        endpoint, tag = self._call.endpoint, wire.REPLY | self._number
        notice = wire.GRANTED + wire.UPLOAD_GRANT.pack(index, size)
        with contextlib.suppress(ConnectionError):
            if not endpoint.try_send(notice, tag):
                self._shared.chores.start(send())

    # The method.

    async def _answer(self) -> None:
        call, shared = self._call, self._shared
        served.set(call)
        try:
            if call._deadline < math.inf:
                self._timer = call._loop.call_at(call._deadline, self._expire)
            if self._large is not None:
                self._request = await self._large.fetch(call)
            if self._session.account.replies or not shared.gate.is_open():
                await self._wait_for_turn()
            if self._timer is not None and not call.time_left:
                raise TimeoutError
            args, kwargs = self._read_request()
            call._state = "running"
            if shared.middleware:
                result = await through(shared.middleware, call, partial(self._run, args, kwargs))
            else:
                result = await self._run(args, kwargs)
            reply = wire.END if self._is_stream else self._encode(result)
        except (KeyboardInterrupt, SystemExit, GeneratorExit) as error:
            self._end(error)
            raise
        except BaseException as error:  # even a method's own CancelledError gets an answer
            reply = self._explain(error)
        else:
            self._end(None)
        if self._wanted:
            self._send_last(reply)

    async def _run(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = self._call.method
        if self._started:
            raise RuntimeError("a server's middleware may proceed only once, as no call runs twice")
        self._started = True
        if (method := self._shared.methods.get(name)) is None:
            raise self._refusal(LookupError(f"there is no method {name!r:.200}"))
        try:
            result = method(*args, **kwargs)
        except TypeError as error:
            if not _takes(method, args, kwargs):
                self._refusal(error)
            raise
        if self._is_stream:
            return await self._stream(result)
        if type(result) is CoroutineType:
            return await result
        if isinstance(result, AsyncIterator):
            problem = f"{name!r} is an async generator: use stream(), not call()"
            raise self._refusal(TypeError(problem))
        return await result if isinstance(result, Awaitable) else result

    async def _stream(self, items: object) -> None:
        call, account = self._call, self._session.account
        if not isinstance(items, AsyncIterator):
            if isinstance(items, CoroutineType):
                items.close()
            problem = f"{call.method!r} is not an async generator: use call(), not stream()"
            raise self._refusal(TypeError(problem))
        self.window = window = SendWindow(WINDOW, self._header.read_ahead)
        try:
            async for item in items:
                if not self._wanted or self._expired:  # it swallowed its cancellation
                    raise asyncio.CancelledError
                reply = self._encode(item)
                window.spend(size := len(reply))
                call._state = "waiting for its client to read"
                account.hold_reply(size)
                try:
                    await call.endpoint.send(reply, wire.REPLY | self._number)
                except ConnectionError as error:
                    raise self._refusal(error) from None  # the client has left
                finally:
                    account.release_reply(size)
                del item, reply
                await window.wait()
                await account.wait_for_replies()
                call._state = "running"
        finally:
            if isinstance(items, AsyncGenerator):
                await items.aclose()

    def _expire(self) -> None:
        self._expired = True
        self.task.cancel()

    # The reply.

    def _encode(self, value: object) -> bytes:
        try:
            return encode((value,))
        except (TypeError, ValueError) as error:
            self._own_error = error
            raise

    def _refusal(self, error: Exception) -> Exception:
        """Note that an error is the caller's mistake, which it is told and the log is not."""
        self._own_error, self._blames_caller = error, True
        return error

    def _explain(self, error: BaseException) -> bytes:
        """End the call with an error, log that if it is news, and give the reply."""
        call, own = self._call, error is self._own_error
        cancelled = isinstance(error, asyncio.CancelledError)
        is_late = self._expired or call._loop.time() > call._deadline - CLOCK_STEP
        if is_late and (cancelled or isinstance(error, TimeoutError)):
            self._end(TimeoutError())
            return wire.EXPIRED
        given_up = cancelled and not self._wanted
        client_left = isinstance(error, aioucx.Error) and call.endpoint.closed
        listed = isinstance(error, self._shared.errors)
        self._end(error if given_up else Exception())  # a method's own cancellation is a failure
        stopped = cancelled and self.task.cancelling()  # as all tasks are at a program's end
        if not (given_up or stopped or client_left or (self._blames_caller if own else listed)):
            peer = peer_name(call.endpoint)
            _log.error(
                "the method %.200r failed for the client at %s", call.method, peer, exc_info=error
            )
        self._own_error = None
        if own:
            return errors.pack_own(error)
        in_full = listed or call.endpoint.authenticated
        return errors.pack_raised(error, self._shared.errors, in_full=in_full)

    def _end(self, error: BaseException | None) -> None:
        """Count the call, and give back what it holds."""
        call, shared = self._call, self._shared
        if call._state is None:
            return
        shared.monitor.end(call, call.method if call.method in shared.methods else OTHER, error)
        if self._timer is not None:
            self._timer.cancel()
        if self._uploads:
            for number, upload in enumerate(self._uploads, self._number + 1):
                del self._session.sinks[number]
                upload.close(aioucx.EndpointClosedError("the call of this upload has ended"))
        if self._large is not None:
            self._large.close()

    def _send_last(self, reply: bytes) -> None:
        try:
            is_over = self._call.endpoint.try_send(reply, wire.REPLY | self._number)
        except ConnectionError:
            is_over = True
        if is_over:
            del self._session.invocations[self._number]
            return
        # This waits, and the program may still cancel the task that ran its method.
        self._session.account.hold_reply(len(reply))
        self.task = spawn(send_quietly(self._call.endpoint, reply, wire.REPLY | self._number))
        self.task.add_done_callback(partial(self._forget, len(reply)))

    def _forget(self, size: int, _: object) -> None:
        self._session.account.release_reply(size)
        if self._wanted:
            del self._session.invocations[self._number]


def _takes(method: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(method).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # it has no signature, so the error may be its own
        pass
    return True
