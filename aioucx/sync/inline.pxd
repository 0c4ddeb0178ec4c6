cimport cython

# Renamed where the module has the same name from `aioucx.engine`, which Cython refuses.
from aioucx.engine.connection cimport Connection as CConnection
from aioucx.engine.engine cimport Engine as CEngine
from aioucx.engine.guard cimport EngineGuard
from cpython cimport time

cdef double BURST_GAP, BUSY_TIME
cdef Py_ssize_t HELD_UP, LONE_SENDS, NOT_SENT, TAG_CHANNEL
cdef object ALL_BITS


@cython.final
cdef class Inline:
    cdef readonly double driven_at
    cdef double _burst_ends
    cdef Py_ssize_t _burst
    cdef object _driver
    cdef CEngine _engine
    cdef EngineGuard _guard

    cpdef bint try_send(self, CConnection connection, tag, data)
    @cython.locals(outcome=Py_ssize_t)
    cpdef Py_ssize_t send(self, CConnection connection, tag, data, bint awaited)
    cpdef tuple try_recv(self, CConnection connection, tag, limit)
    cpdef keep_up(self)
    cdef bint _may_begin(self)
    cdef _run_round(self, double now)
