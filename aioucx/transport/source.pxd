cdef class Source:
    cdef public Py_ssize_t backlog, overhead, pulled, acked
    cdef public bint urgent, expects_bulk
    cdef readonly Py_ssize_t awaited

    cpdef list pull(self, Py_ssize_t limit)
    cpdef bytearray pull_lone(self)
    cpdef handle_acked(self, Py_ssize_t offset)


cdef class Sink:
    cpdef feed(self, bytearray data, Py_ssize_t start, Py_ssize_t end)
