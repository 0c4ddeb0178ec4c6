cimport cython


@cython.final
cdef class Timer:
    cdef public double at
    cdef readonly object callback


@cython.final
cdef class Timers:
    cdef list _heap
    cdef dict _due
    cdef Py_ssize_t _entries, _compact_at
    cdef object _set_deadline
    cdef double _expected_at, _stalled

    cpdef double clock(self, double now)
    @cython.locals(timers=list)
    cpdef arm(self, Timer timer, double at)
