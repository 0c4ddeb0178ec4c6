cimport cython

from aioucx.counters cimport Counters
from aioucx.transport.congestion cimport Congestion
from aioucx.transport.emitter cimport Emitter
from aioucx.transport.path cimport Path
from aioucx.transport.path_size cimport PathSize
from aioucx.transport.rtt cimport RoundTrip
from aioucx.transport.send_lease cimport SendLease
from aioucx.transport.send_window cimport SendWindow
from aioucx.transport.source cimport Source

cdef Py_ssize_t ACK_NOW, BASE_SIZE, BATCH_TRAINS, DATA, FIRST_LEASE, HEADER_SIZE, LONE_CHARGE
cdef Py_ssize_t LONE_PAYLOAD, MAX_BYTES, MAX_ITEMS, ACK_LATER, RELEASE, SMALL_CHARGE, SMALL_PAYLOAD
cdef Py_ssize_t MAX_OUTSTANDING, WANT_LEASE, WRAP
cdef double AT_ONCE, GRANULARITY, IDLE_TIME, LEASE_TERM, NEVER, ACK_GRID, LATE_ACK_WAIT


@cython.final
cdef class SendStream:
    cdef readonly Py_ssize_t repairs_heard
    cdef public SendWindow window
    cdef public bint held
    cdef readonly double probe_at
    cdef Path _path
    cdef Source _source
    cdef Emitter _emitter
    cdef RoundTrip _rtt
    cdef PathSize _mtu
    cdef Counters _counters
    cdef Congestion _congestion
    cdef SendLease _lease
    cdef double _resume_at, _sample_at, _probing_since, _quota_wait
    cdef Py_ssize_t _acks_asked, _probes, _heard, _ping, _ping_psn, _outage_end
    cdef bint _ack_delayed
    cdef object _ping_sent_at

    cpdef double transmit(self, double now, Py_ssize_t least=*)
    @cython.locals(cost=Py_ssize_t)
    cpdef bint send_lone(self, double now)
    cpdef Py_ssize_t blocked_size(self, double seconds)
    cpdef handle_timer(self, double now)
    cpdef release_idle_lease(self)
    cpdef bint handle_ack(self, Py_ssize_t ack, Py_ssize_t lease, double now)
    cpdef handle_report(self, Py_ssize_t ping, bitmap, double now)
    cdef _release(self)
    @cython.locals(
        wanted=Py_ssize_t, stride=Py_ssize_t, needed=Py_ssize_t, rest=Py_ssize_t, flags=Py_ssize_t
    )
    cdef bint _send_new(self, Py_ssize_t slots, Py_ssize_t in_flight, Py_ssize_t least, double now)
    @cython.locals(size=Py_ssize_t)
    cpdef _send(self, Py_ssize_t limit, Py_ssize_t step, Py_ssize_t flags, double now)
