cimport cython
from libc.stdint cimport uint64_t

from aioucx.protocol.matching.receive cimport Receive


@cython.final
cdef class PostedReceives:
    cdef readonly Py_ssize_t count
    cdef Receive _first
    cdef bint _in_order
    cdef dict _by_mask

    cpdef add(self, Receive receive)
    cpdef discard(self, Receive receive)
    @cython.locals(receive=Receive)
    cpdef Receive find(self, uint64_t tag, Receive rival=*)
