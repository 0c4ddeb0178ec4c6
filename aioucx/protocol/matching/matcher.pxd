cimport cython

from aioucx.protocol.matching.inbox cimport Inbox
from aioucx.protocol.matching.posted cimport PostedReceives
from aioucx.protocol.matching.receive cimport Receive


@cython.final
cdef class Matcher:
    cdef public object end
    cdef public Py_ssize_t serial, read_out
    cdef readonly PostedReceives posted
    cdef readonly object ready, loss
    cdef object _fewest_peers, _schedule_sweep, _on_read_out
    cdef dict _fetching

    @cython.locals(inbox=Inbox)
    cpdef tuple find(self, tag, mask)
    @cython.locals(inbox=Inbox)
    cpdef tuple try_recv(self, tag, limit)
    cpdef Receive recv(self, tag, mask, limit, buffer, peers)
    @cython.locals(inbox=Inbox)
    cpdef post(self, Receive receive)
    cpdef forget_if_empty(self, Inbox inbox)
