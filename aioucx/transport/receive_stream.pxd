cimport cython

from aioucx.counters cimport Counters
from aioucx.transport.leases cimport Lease, SocketPool
from aioucx.transport.path cimport Path
from aioucx.transport.source cimport Sink

cdef double ACK_DELAY, AT_ONCE, NEVER, MAX_ACK_DELAY, ACK_GRID
cdef Py_ssize_t ACK_NOW, FIRST_LEASE, ACK_LATER, WANT_LEASE, WRAP


@cython.final
cdef class ReceiveStream:
    cdef public Py_ssize_t ping
    cdef readonly Py_ssize_t expected
    cdef readonly double ack_at
    cdef readonly Lease lease
    cdef SocketPool _pool
    cdef Path _path
    cdef Counters _counters
    cdef Sink _sink
    cdef object _wake, _arrived, _rate
    cdef dict _held, _pieces
    cdef Py_ssize_t _held_charge

    @cython.locals(count=Py_ssize_t)
    cpdef handle_data(
        self, Py_ssize_t flags, Py_ssize_t psn, bytearray data, Py_ssize_t start, Py_ssize_t end,
        Py_ssize_t step, double now
    )
    cpdef ack_soon(self)
    cpdef Py_ssize_t piggyback(self)
    cpdef tuple poll_ack(self)
    cdef _account(self, Py_ssize_t flags, arrived, Py_ssize_t delivered, double now)
