cimport cython

from aioucx.counters cimport Counters
from aioucx.protocol.flow cimport SendCredit
from aioucx.protocol.outbox cimport Outbox
from aioucx.wire cimport codec

cdef Py_ssize_t EAGER, FRAME_SIZE, MESSAGE_OVERHEAD


@cython.final
cdef class Sender:
    cdef readonly dict waiting, announced
    cdef readonly object refusal, copies
    cdef Outbox _outbox
    cdef SendCredit _credit
    cdef object _pending, _selection, _detached, _clock
    cdef Counters _counters
    cdef Py_ssize_t _inline_end, _waiting_size, _copied, _pace, _max_queued, _paced_offset
    cdef Py_ssize_t _paced_backlog
    cdef dict _lines
    cdef double _paced_at

    cpdef Py_ssize_t send_inline(self, Py_ssize_t channel, tag, data)
