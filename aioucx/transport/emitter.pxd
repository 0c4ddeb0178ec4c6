cimport cython
from libc.stdint cimport uint64_t

from aioucx.transport.bundler cimport Bundler
from aioucx.transport.receive_stream cimport ReceiveStream
from aioucx.transport.path cimport Path
from aioucx.wire cimport codec, trains
from aioucx.wire.trains cimport TrainWriter

cdef Py_ssize_t ACK, BASE_SIZE, CONTENDED, DATA, HEADER_SIZE, KIND_MASK, WRAP

cpdef list _cut(list parts, Py_ssize_t size)


@cython.final
cdef class Emitter:
    cdef readonly object link
    cdef readonly ReceiveStream receive_stream
    cdef Bundler _bundler
    cdef Path _path
    cdef tuple _address
    cdef object _source
    cdef TrainWriter _writer
    cdef uint64_t _peer_id
    cdef Py_ssize_t _generation

    @cython.locals(index=Py_ssize_t, full=list)
    cpdef send_data(
        self, Py_ssize_t flags, Py_ssize_t psn, list parts, Py_ssize_t size, Py_ssize_t step
    )
    @cython.locals(ping=Py_ssize_t)
    cpdef send_ack(self, Py_ssize_t flags=*)
    @cython.locals(ack=Py_ssize_t, limit=Py_ssize_t)
    cpdef send(self, Py_ssize_t kind, Py_ssize_t psn=*, body=*)
    @cython.locals(index=Py_ssize_t, parts=list)
    cdef _send_each(self, Py_ssize_t psn, list payloads, Py_ssize_t size)
    cdef _send_train(
        self, Py_ssize_t flags, Py_ssize_t psn, list parts, Py_ssize_t size, Py_ssize_t step
    )
    cdef bytes _header(self, Py_ssize_t kind, Py_ssize_t psn, Py_ssize_t size)
