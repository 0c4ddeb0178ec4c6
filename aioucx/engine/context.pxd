cimport cython

from aioucx.counters cimport Counters
from aioucx.engine.timers cimport Timers
from aioucx.protocol.credit cimport CreditPool
from aioucx.protocol.matching.matcher cimport Matcher
from aioucx.transport.bundler cimport Bundler
from aioucx.transport.leases cimport SocketPool
from aioucx.wire.trains cimport TrainWriter


@cython.final
cdef class Context:
    cdef public object events, lifecycle
    cdef public bint answer_due
    cdef public Py_ssize_t first_psn
    cdef public double now
    cdef public dict connections
    cdef readonly object name, config, tracer, link, driver, random_bytes, keepalive_groups, dirty
    cdef readonly object domain, blocked, shared_port, tag
    cdef readonly Counters counters
    cdef readonly Timers timers
    cdef readonly TrainWriter trains
    cdef readonly Bundler bundler
    cdef readonly dict by_peer
    cdef readonly SocketPool socket_pool
    cdef readonly CreditPool pool
    cdef readonly Matcher matcher
