cimport cython

cdef double FIRST_ASK_DELAY, LEASE_TERM


@cython.final
cdef class SendLease:
    cdef public Py_ssize_t size
    cdef public bint asked, contended
    cdef readonly double ask_at, used_at, ask_delay
    cdef double _asked_at

    @cython.locals(waited=double)
    cpdef handle_offer(self, Py_ssize_t size, bint advanced, double now)
    cpdef handle_sent(self, bint wants_more, double now)
