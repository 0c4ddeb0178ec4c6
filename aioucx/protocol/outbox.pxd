cimport cython

from aioucx.counters cimport Counters
from aioucx.protocol.operations cimport Watchers
from aioucx.transport.source cimport Source

cdef Py_ssize_t FEW_MESSAGES, FRAME_SIZE, GRANT, MAX_AHEAD, MAX_PARTS


cdef class Outbox(Source):
    cdef public object wake
    cdef public Py_ssize_t held_grant
    cdef readonly Counters counters
    cdef readonly bytearray messages
    cdef bytearray _control
    cdef object _front, _transfers
    cdef dict _unannounced, _unplaced
    cdef Py_ssize_t _owed, _ahead, _data_end, _messages_end
    cdef Watchers _marks

    cpdef write_control(self, Py_ssize_t code, word=*, bytes body=*)
    cpdef write_grant(self, bytearray frames)
    cpdef send_grant(self)
    cpdef bytearray pull_lone(self)
    cpdef list pull(self, Py_ssize_t limit)
    cpdef handle_acked(self, Py_ssize_t offset)
    cdef bint _refill_front(self)
    cdef _pull_front(self, Py_ssize_t end, list parts)
    @cython.locals(size=Py_ssize_t)
    cdef _pull_chunks(self, Py_ssize_t end, list parts)
