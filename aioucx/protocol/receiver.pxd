cimport cython

from aioucx.counters cimport Counters
from aioucx.protocol.flow cimport ReceiveCredit
from aioucx.protocol.matching.inbox cimport Inbox
from aioucx.protocol.matching.matcher cimport Matcher
from aioucx.protocol.outbox cimport Outbox
from aioucx.protocol.reader cimport FrameReader, MessageHandler

cdef Py_ssize_t EAGER, MESSAGE_OVERHEAD, TAG_CHANNEL


cdef class Receiver(MessageHandler):
    cdef public object connection
    cdef public list stalled
    cdef readonly ReceiveCredit credit
    cdef readonly FrameReader reader
    cdef readonly Inbox tags
    cdef readonly dict _claims
    cdef readonly object _end
    cdef Counters _counters
    cdef Outbox _outbox
    cdef Matcher _matcher
    cdef dict _others, _transfers
    cdef object _deferred, _eof
    cdef bint _discarded

    cpdef handle_message(self, tuple message, Py_ssize_t size)
    @cython.locals(serial=Py_ssize_t)
    cpdef handle_messages(self, list batch, Py_ssize_t size)
