cimport cython


@cython.final
cdef class Polling:
    cdef readonly double awake_time, duration, rests_until
    cdef readonly Py_ssize_t score
    cdef double _poll_time, _rest
