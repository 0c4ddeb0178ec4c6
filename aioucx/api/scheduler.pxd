cimport cython

# Renamed where the module has the same name from `aioucx.engine`, which Cython refuses.
from aioucx.engine.guard cimport EngineGuard
from aioucx.engine.connection cimport Connection as CConnection
from aioucx.engine.engine cimport Engine as CEngine
from aioucx.net.io cimport DatagramIO
from aioucx.protocol.operations cimport Operation as COperation
from cpython cimport time

cdef double AUTO_POLL_TIME, BURST_GAP, FIRST_REST, FIRST_SLICE, READ_TIME, TURN_TIME
cdef Py_ssize_t BATCH_SIZE, CLOCK_INTERVAL, HELD_UP, LONE_READS, MISS_PENALTY, MUST_PAUSE, NOT_SENT
cdef Py_ssize_t READ_COST, SENT, TAG_CHANNEL, _FRESH, _UNWATCHED, _WATCHED


@cython.final
cdef class Scheduler:
    cdef public bint stopped
    cdef public object waiter
    cdef readonly double woke_at
    cdef readonly object _host
    cdef readonly CEngine _engine
    cdef readonly EngineGuard _guard
    cdef double turn_ends, burst_ends, _poll_time, _poll_at, _awake_time, _heard_at, _rest
    cdef Py_ssize_t runnable, _stage, _lone_reads, _poll_score, _polled, _unanswered
    cdef object _loop, _create_future
    cdef DatagramIO _io
    cdef dict _sleepers
    cdef bint _transmit_due, _read_due, _reading, _missed

    cpdef Py_ssize_t send(self, CConnection connection, tag, data, bint awaited)
    cpdef recv(self, CConnection connection, tag, limit)
    @cython.locals(now=double)
    cpdef bint read(self, bint thorough=*)
    cdef bint _handle_read(self, double now)
    cdef _transmit(self, double now)
    cpdef bint turn_is_over(self, double now)
    cpdef bint must_pause(self)
    cpdef request_transmit(self)
    cpdef wake(self, COperation operation)
    cpdef bint has_left(self, COperation operation)
    cdef double _poll(self, double until)
    cdef _watch_turn(self, double ends)
