cimport cython
from libc.stdint cimport uint64_t

from aioucx.counters cimport Counters
from aioucx.protocol.flow cimport ReceiveCredit
from aioucx.protocol.matching.matcher cimport Matcher
from aioucx.protocol.matching.posted cimport PostedReceives
from aioucx.protocol.matching.receive cimport Receive
from aioucx.protocol.matching.unexpected cimport UnexpectedQueue

cdef Py_ssize_t MESSAGE_OVERHEAD


@cython.final
cdef class Inbox:
    cdef public object connection, end
    cdef public bint shared
    cdef readonly object receiver
    cdef readonly UnexpectedQueue queue
    cdef readonly PostedReceives posted
    cdef readonly bint discarded
    cdef readonly Py_ssize_t dropped
    cdef readonly Counters counters
    cdef ReceiveCredit _credit
    cdef Matcher _matcher

    cpdef tuple try_recv(self, tag, limit)
    cpdef Receive recv(self, tag, mask, limit, buffer)
    cpdef post(self, Receive receive)
    @cython.locals(receive=Receive)
    cpdef Receive receive_for(self, uint64_t tag)
    cpdef tuple offer(self, tag, mask)
    cpdef deliver(self, arrivals)
    cpdef bind(self, Receive receive, tuple arrival)
    @cython.locals(receive=Receive)
    cdef bint _match(self, tuple arrival, bint hidden)
    cdef _release(self, tuple arrival)
