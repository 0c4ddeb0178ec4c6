cimport cython

# Renamed where the module has the same name from `aioucx.engine`, which Cython refuses.
from aioucx.aio.sleeper cimport Sleeper
from aioucx.engine.connection cimport Connection as CConnection
from aioucx.engine.engine cimport Engine as CEngine
from aioucx.engine.guard cimport EngineGuard
from aioucx.net.io cimport DatagramIO
from aioucx.protocol.matching.receive cimport Receive as CReceive
from aioucx.protocol.operations cimport Operation as COperation
from aioucx.runtime.polling cimport Polling
from aioucx.runtime.pump cimport Pump
from cpython cimport time

cdef double AUTO_POLL_TIME, BURST_GAP, BUSY_TIME, UNWATCHED_TIME
cdef Py_ssize_t ALL, BATCH_SIZE, HELD_UP, LONE_READS, MUST_PAUSE, NOT_SENT, SENT, TAG_CHANNEL
cdef Py_ssize_t _FRESH, _UNWATCHED, _WATCHED
cdef type _MESSAGE
cdef object _ALL_BITS

cdef _make_message(data, tag, endpoint)


@cython.final
cdef class Scheduler:
    cdef public bint stopped, defers_sends
    cdef public object waiter
    cdef readonly double woke_at
    cdef object _driver, _loop, _clock, _woken
    cdef CEngine _engine
    cdef EngineGuard _guard
    cdef Pump _pump
    cdef Polling _polling
    cdef DatagramIO _io
    cdef double slice_ends, burst_ends, _heard_at, _heard_before
    cdef Py_ssize_t runnable, _stage, _lone_reads, _polled, _unanswered
    cdef dict _sleepers
    cdef bint _transmit_due, _read_due, _in_callback, _missed, _is_real

    @cython.locals(now=double)
    cpdef Py_ssize_t send(self, CConnection connection, tag, data, bint awaited)
    @cython.locals(outcome=Py_ssize_t)
    cpdef begin_send(self, endpoint, CConnection connection, data, tag)
    @cython.locals(found=tuple)
    cpdef begin_recv(self, endpoint, CConnection connection, tag, limit)
    cpdef end_recv(self, endpoint, CReceive receive)
    @cython.locals(now=double)
    cpdef read(self, bint thorough)
    cdef Py_ssize_t _read(self, double now, Py_ssize_t most)
    cdef _transmit(self, double now)
    cpdef bint slice_is_over(self, double now)
    @cython.locals(now=double)
    cpdef bint must_pause(self)
    cpdef bint packs(self, double now)
    cpdef request_transmit(self)
    cdef double _poll_for(self, COperation operation, double until)
    cdef Sleeper _fall_asleep(self, COperation operation, owner)
    cdef bint _collect(self, COperation operation)
    cpdef add_sleeper(self, COperation operation, owner, Sleeper sleeper)
    cpdef remove_sleeper(self, COperation operation)
    @cython.locals(sleeper=Sleeper)
    cpdef wake(self, COperation operation)
    cpdef bint has_left(self, COperation operation)
    @cython.locals(now=double)
    cdef double _poll(self, double until)
    @cython.locals(sleeper=Sleeper)
    cdef _run_woken(self)
    cdef _leave_callback(self)
    cdef double _now(self)
    cdef _watch_slice(self, double ends)
