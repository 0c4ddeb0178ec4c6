cimport cython


@cython.final
cdef class Neighbour:
    cdef readonly double calm_at, moved_at
    cdef readonly object moved_to
    cdef double _renew_at, _interval
    cdef Py_ssize_t _probes
