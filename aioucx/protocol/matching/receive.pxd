from libc.stdint cimport uint64_t

from aioucx.protocol.matching.inbox cimport Inbox
from aioucx.protocol.operations cimport Operation


cdef class Receive(Operation):
    cdef public object source, peers, tag, connection, data
    cdef public Py_ssize_t serial
    cdef public Inbox inbox
    cdef public tuple arrival
    cdef readonly uint64_t wanted, mask
    cdef readonly object limit, buffer
    cdef Py_ssize_t _copied

    cpdef match(self, Inbox inbox, tuple arrival, size)
