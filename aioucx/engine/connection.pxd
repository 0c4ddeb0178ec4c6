cimport cython

from aioucx.counters cimport Counters
from aioucx.engine.context cimport Context
from aioucx.engine.epoch cimport Epoch
from aioucx.engine.timers cimport Timer
from aioucx.protocol.matching.inbox cimport Inbox
from aioucx.protocol.matching.receive cimport Receive
from aioucx.protocol.sender cimport Sender
from aioucx.protocol.session cimport Session
from aioucx.transport.liveness cimport Liveness
from aioucx.transport.path cimport Path

cdef double AT_ONCE
cdef Py_ssize_t BATCH_SIZE, HELD_UP, LARGEST_BATCH, NOT_SENT, SENT, TAG_CHANNEL


@cython.final
cdef class Connection:
    cdef public object id, peer, route, unreported_reset, migration, port_check, holder
    cdef public object cause, loss, listener, name
    cdef public bint end_reported, aborted, dropped_unread, read_out, screened, is_ours, cut_off
    cdef readonly object tls, local, selection, state, resets, closing
    cdef readonly tuple address
    cdef readonly Counters counters
    cdef readonly Py_ssize_t generation
    cdef readonly Path path
    cdef readonly Context _context
    cdef readonly Epoch epoch
    cdef readonly Session session
    cdef readonly list unread
    cdef dict _end_watchers
    cdef Py_ssize_t _data_tags, _earlier_datagrams
    cdef Liveness _liveness
    cdef Timer _timer
    cdef Sender _sender
    cdef Inbox _tags

    cpdef Py_ssize_t try_send(self, tag, data, bint packed, double now)
    @cython.locals(inbox=Inbox)
    cpdef tuple try_recv(self, Py_ssize_t channel, tag, limit)
    @cython.locals(inbox=Inbox)
    cpdef Receive recv(self, Py_ssize_t channel, tag, mask, limit, buffer)
    cpdef handle_data(
        self, Py_ssize_t kind, Py_ssize_t psn, Py_ssize_t ack, Py_ssize_t lease, bytearray data,
        Py_ssize_t start, Py_ssize_t end, Py_ssize_t step, double now
    )
    cpdef handle_control(
        self, Py_ssize_t kind, Py_ssize_t psn, Py_ssize_t ack, Py_ssize_t lease, bytearray body,
        double now
    )
    cpdef bint transmit(self, double now, Py_ssize_t least=*)
    cpdef wake(self)
    cdef Py_ssize_t _dispatch(self, Py_ssize_t size, bint packed, double now)
