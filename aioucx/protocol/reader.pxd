from aioucx.transport.source cimport Sink
from aioucx.wire cimport codec

cdef Py_ssize_t FRAME_SIZE, MAX_BODY, _PLAIN_MESSAGE


cdef class MessageHandler:
    cpdef handle_message(self, tuple message, Py_ssize_t size)
    cpdef handle_messages(self, list batch, Py_ssize_t size)


cdef class FrameReader(Sink):
    cdef readonly Py_ssize_t offset
    cdef readonly object _handler
    cdef MessageHandler _messages
    cdef bytearray _partial
    cdef Py_ssize_t _code, _missing
    cdef object _word

    cpdef feed(self, bytearray data, Py_ssize_t start, Py_ssize_t end)
    cdef _begin(self, Py_ssize_t code, Py_ssize_t length, word, Py_ssize_t serial)
    cdef Py_ssize_t _read_body(self, bytearray data, Py_ssize_t at, Py_ssize_t end, Py_ssize_t base)
