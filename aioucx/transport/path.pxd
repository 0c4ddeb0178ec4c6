cimport cython

from aioucx.transport.congestion cimport Congestion
from aioucx.transport.neighbour cimport Neighbour
from aioucx.transport.path_size cimport PathSize
from aioucx.transport.rtt cimport RoundTrip

cdef double LONG_RTT


@cython.final
cdef class Path:
    cdef public object route
    cdef public PathSize mtu
    cdef readonly Neighbour neighbour
    cdef readonly Py_ssize_t max_bundle
    cdef readonly RoundTrip rtt
    cdef readonly object gauge
    cdef readonly Congestion congestion
    cdef object reordering

    cpdef handle_bulk(self, double now)
