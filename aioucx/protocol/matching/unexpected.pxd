cimport cython

cdef Py_ssize_t MAX_UNINDEXED


@cython.final
cdef class UnexpectedQueue:
    cdef readonly object indexed
    cdef readonly list recent

    cpdef extend(self, arrivals)
    cpdef tuple find(self, tag, mask)
    cpdef remove(self, tuple arrival)
    cdef _index(self, tuple arrival)
