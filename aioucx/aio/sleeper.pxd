cimport cython


@cython.final
@cython.freelist(64)
cdef class Sleeper:
    cdef public bint _asyncio_future_blocking
    cdef readonly bint is_done, is_cancelled
    cdef object _loop, _callback, _context, _cancel_message

    cpdef bint finish(self)
    cpdef resume(self)
