cimport cython


@cython.final
cdef class Counters:
    cdef public Py_ssize_t eager_sends, bytes_sent, bytes_received, messages_received
    cdef public object id, observer
    cdef readonly Counters totals
    cdef readonly dict troubled, named

    cpdef count_sent(self, Py_ssize_t eager_sends, Py_ssize_t size)
    cpdef count_arrived(self, Py_ssize_t size)
