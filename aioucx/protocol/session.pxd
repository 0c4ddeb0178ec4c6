cimport cython

from aioucx.protocol.flow cimport SendCredit
from aioucx.protocol.outbox cimport Outbox
from aioucx.protocol.reader cimport FrameReader
from aioucx.protocol.receiver cimport Receiver
from aioucx.protocol.sender cimport Sender


@cython.final
cdef class Session:
    cdef readonly Outbox outbox
    cdef readonly SendCredit send_credit
    cdef readonly Sender sender
    cdef readonly Receiver receiver
    cdef readonly FrameReader reader
    cdef readonly object refusal, _connection
    cdef readonly dict eof
    cdef object _pending, _initiator, _target
    cdef bint _acked_up_to_eof
    cdef dict _mappings, _flushes
