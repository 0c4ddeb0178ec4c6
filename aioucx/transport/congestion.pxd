cimport cython

from aioucx.transport.rtt cimport RoundTrip

cdef Py_ssize_t CLEAR_INCREASE
cdef double GRANULARITY, LONG_RTT


@cython.final
cdef class Congestion:
    cdef public double window
    cdef readonly bint in_use
    cdef double _threshold
    cdef RoundTrip _rtt
    cdef object _cubic, _slow_start, _pacer, _cut
    cdef Py_ssize_t _recovery_end

    cpdef Py_ssize_t allowance(self, Py_ssize_t in_flight, double now)
    cpdef handle_demand(self, Py_ssize_t in_flight, Py_ssize_t count, Py_ssize_t ready)
    cpdef handle_sent(self, Py_ssize_t count)
    cpdef handle_delivered(self, Py_ssize_t count, Py_ssize_t acked_psn, double now)
