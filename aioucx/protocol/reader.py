"""Finds the frames in the incoming stream, wherever the datagrams happened to cut it."""

from typing import Protocol

from aioucx.protocol.matching.arrivals import Whole
from aioucx.transport.source import Sink
from aioucx.wire import codec
from aioucx.wire.frames import (
    CHUNK,
    EAGER,
    FRAME,
    FRAME_SIZE,
    GET_CHUNK,
    MAX_BODY,
    PUT_CHUNK,
    TAG_CHANNEL,
    BrokenStreamError,
)

_PLAIN_MESSAGE = EAGER | TAG_CHANNEL
_CHUNKS = frozenset((CHUNK, PUT_CHUNK, GET_CHUNK))


class MessageHandler:
    """Takes plain tagged messages. It is no `Protocol`, so compiled code can call it directly."""

    __slots__ = ()

    def handle_message(self, message: Whole, size: int) -> None:
        """Take a tag, `size` bytes of data, and a serial that rises along the stream."""
        raise NotImplementedError

    def handle_messages(self, batch: list[Whole], size: int) -> None:
        """Take several, which have `size` bytes together."""
        raise NotImplementedError


class FrameHandler(Protocol):
    """Takes all other frames."""

    def handle_frame(self, code: int, word: int, body: bytearray, serial: int) -> None: ...

    def handle_chunk(self, kind: int, transfer_id: int, data: memoryview) -> None:
        """Take the next bytes of a transfer, which are only lent."""


class FrameReader(Sink):
    """Never allocates by a length that a frame claims: memory follows the bytes that came."""

    __slots__ = ("_code", "_handler", "_messages", "_missing", "_partial", "_word", "offset")

    def __init__(self, messages: MessageHandler, handler: FrameHandler) -> None:
        self.offset = 0  # how much of the stream has come
        self._messages = messages
        self._handler = handler
        self._partial = bytearray()  # the start of a header, or of the current frame's body
        self._code = self._word = 0
        self._missing = 0  # of the current frame's body

    def feed(self, data: bytearray, start: int, end: int) -> None:
        at, base = start, self.offset - start
        self.offset = base + end
        while at < end:
            if self._missing:
                at = self._read_body(data, at, end, base)
                continue
            if self._partial or end - at < FRAME_SIZE:
                at = self._read_split_header(data, at, end, base)
                continue
            code, length, word = codec.unpack_frame(data, at)
            start = at + FRAME_SIZE
            stop = start + length
            if code != _PLAIN_MESSAGE or length > MAX_BODY:
                at = start
                self._begin(code, length, word, base + at)
            elif stop == end:
                at = end
                self._messages.handle_message((word, data[start:end], base + end), length)
            elif stop < end:
                batch = codec.unpack_messages(data, at, end, base)
                stop = batch[-1][2] - base
                self._messages.handle_messages(batch, stop - at - FRAME_SIZE * len(batch))
                at = stop
            else:  # it ends in a later datagram
                self._code, self._missing, self._word = code, stop - end, word
                self._partial, at = data[start:end], end

    def _read_split_header(self, data: bytearray, at: int, end: int, base: int) -> int:
        stop = min(end, at + FRAME_SIZE - len(self._partial))
        self._partial += data[at:stop]
        if len(self._partial) == FRAME_SIZE:
            code, length, word = FRAME.unpack(self._partial)
            self._partial.clear()
            self._begin(code, length, word, base + stop)
        return stop

    def _begin(self, code: int, length: int, word: int, serial: int) -> None:
        if length > MAX_BODY and code not in _CHUNKS:
            raise BrokenStreamError(f"a frame claims {length} bytes")
        self._code, self._missing, self._word = code, length, word
        if not length:
            self._handler.handle_frame(code, word, bytearray(), serial)

    def _read_body(self, data: bytearray, at: int, end: int, base: int) -> int:
        stop = at + self._missing
        if stop > end:
            stop = end
        self._missing -= stop - at
        if self._code in _CHUNKS:
            self._handler.handle_chunk(self._code, self._word, memoryview(data)[at:stop])
            return stop
        try:
            self._partial += memoryview(data)[at:stop]
        except MemoryError:
            raise BrokenStreamError("there is no memory for a message") from None
        if not self._missing:
            body, self._partial = self._partial, bytearray()
            if self._code == _PLAIN_MESSAGE:
                self._messages.handle_message((self._word, body, base + stop), len(body))
            else:
                self._handler.handle_frame(self._code, self._word, body, base + stop)
        return stop
