cimport cython


@cython.final
cdef class SentBatch:
    cdef public list parts
    cdef public Py_ssize_t end_offset
    cdef readonly Py_ssize_t psn, end_psn, step, charge
    cdef readonly double sent_at


@cython.final
cdef class SendWindow:
    cdef public Py_ssize_t next_psn
    cdef readonly Py_ssize_t acked_psn, charge
    cdef readonly list batches
    cdef readonly object gaps

    cpdef add(self, SentBatch batch)
    @cython.locals(batch=SentBatch)
    cpdef SentBatch advance(self, Py_ssize_t count)
