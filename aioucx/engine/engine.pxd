cimport cython

from aioucx.counters cimport Counters
from aioucx.engine.guard cimport EngineGuard
from aioucx.engine.connection cimport Connection
from aioucx.engine.context cimport Context
from aioucx.protocol.matching.matcher cimport Matcher
from aioucx.protocol.matching.receive cimport Receive
from aioucx.transport.bundler cimport Bundler
from aioucx.wire cimport codec
from aioucx.wire.trains cimport TrainReader

cdef Py_ssize_t DATA, HEADER_SIZE, KIND_MASK, MAX_ITEMS, WRAP


@cython.final
cdef class Engine:
    cdef readonly Context _context
    cdef readonly EngineGuard guard
    cdef readonly object lifecycle, _handshakes, _admission, _attempts, _postponed, dirty, unread
    cdef readonly dict waits
    cdef readonly bytes worker_id
    cdef readonly Py_ssize_t batch_size
    cdef object _client_key, _tracer, _events
    cdef dict _connections
    cdef Counters _counters
    cdef Matcher _matcher
    cdef Bundler _bundler
    cdef TrainReader _trains
    cdef double _noticed_at

    cpdef tuple try_recv(self, tag, limit, peers=*)
    cpdef Receive recv(self, tag, mask, limit, buffer, peers=*)
    @cython.locals(connection=Connection)
    cpdef transmit(self, double now)
    cpdef handle_timers(self, double now)
    @cython.locals(
        index=Py_ssize_t, length=Py_ssize_t, kind=Py_ssize_t, generation=Py_ssize_t, id=object,
        psn=Py_ssize_t, ack=Py_ssize_t, lease=Py_ssize_t, connection=Connection
    )
    cpdef bint handle_read(
        self, bytearray buffer, Py_ssize_t size, tuple address, source, double now
    )
