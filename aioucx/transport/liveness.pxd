cimport cython


@cython.final
cdef class Liveness:
    cdef public double heard_at
    cdef readonly double first_asked_at, due_at
    cdef double _asked_at, _expires_at, _timeout, _tick, _interval
    cdef object _slack
