cimport cython

from aioucx.protocol.session cimport Session
from aioucx.transport.emitter cimport Emitter
from aioucx.transport.receive_stream cimport ReceiveStream
from aioucx.transport.send_stream cimport SendStream

cdef Py_ssize_t ACK_NOW, CONTENDED
cdef double AT_ONCE, NEVER


@cython.final
cdef class Epoch:
    cdef readonly Session session
    cdef readonly ReceiveStream receive_stream
    cdef readonly Emitter emitter
    cdef readonly SendStream send_stream

    cpdef handle_control(
        self, Py_ssize_t kind, Py_ssize_t psn, Py_ssize_t ack, Py_ssize_t room, bytearray body,
        double now
    )
    @cython.locals(deadline=double)
    cpdef double transmit(self, double now, Py_ssize_t least)
