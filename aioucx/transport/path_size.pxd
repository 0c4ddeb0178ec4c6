cimport cython


@cython.final
cdef class PathSize:
    cdef public Py_ssize_t size
    cdef public object probe_psn
    cdef Py_ssize_t _limit, _ceiling, _overhead, _probe_size, _failures
    cdef double _retry_at

    cpdef Py_ssize_t candidate(self, double now)
