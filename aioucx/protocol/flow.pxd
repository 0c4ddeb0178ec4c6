from aioucx.protocol.outbox cimport Outbox


cdef class Budget:
    cdef public Py_ssize_t size, free, queued, queued_messages, peak
    cdef readonly Py_ssize_t endpoints


cdef class SendCredit:
    cdef public Py_ssize_t available
    cdef public bint paused
    cdef public Outbox _outbox


cdef class ReceiveCredit:
    cdef public Py_ssize_t queued
    cdef public object pull
    cdef public Budget _budget
    cdef public Outbox _outbox

    cpdef bint admit_batch(self, Py_ssize_t cost)
    cpdef bint admit_expected(self, Py_ssize_t cost)
    cpdef release(self, Py_ssize_t cost)
    cpdef _enqueue(self, Py_ssize_t cost)
