cimport cython

cdef Py_ssize_t HEADER_SIZE, LARGE_QUOTAS, MAX_LEASE, _HEADROOM, _LARGEST_SLAB, _SK_BUFF

cpdef Py_ssize_t charge(Py_ssize_t size)

@cython.locals(full=Py_ssize_t, rest=Py_ssize_t)
cpdef Py_ssize_t run_charge(Py_ssize_t size, Py_ssize_t step)


@cython.final
cdef class Lease:
    cdef public Py_ssize_t size, offer, used, silent_sweeps
    cdef readonly object announce


@cython.final
cdef class SocketPool:
    cdef public Py_ssize_t size, free, received, reordered
    cdef readonly Py_ssize_t stretched
    cdef readonly dict holders
    cdef readonly set waiting, large
    cdef object _line, _bulk, _schedule_sweep
    cdef Py_ssize_t _small_quota, _large_quota

    @cython.locals(fair=Py_ssize_t, quota=Py_ssize_t)
    cpdef handle_read(self, Lease lease, Py_ssize_t cost, bint wants_more)
    cdef Py_ssize_t _fair_share(self, Lease lease)
    cdef _grow(self, Lease lease)
    @cython.locals(lease=Lease, quota=Py_ssize_t)
    cpdef _serve(self)
    cdef _resize(self, Lease lease, Py_ssize_t size)
    cdef _offer(self, Lease lease, Py_ssize_t offer)
