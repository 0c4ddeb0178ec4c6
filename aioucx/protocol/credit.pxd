from aioucx.protocol.flow cimport Budget, ReceiveCredit, SendCredit

cdef Py_ssize_t ANNOUNCING_GRANT, BUSY_TARGET, FAR_REFILLS, FIRST_TARGET, FLOOR, LEAST_CREDIT
cdef Py_ssize_t MESSAGE_OVERHEAD, READING_SWEEPS, REFILLS


cdef class CreditPool(Budget):
    cdef public Py_ssize_t refills, unused
    cdef readonly Py_ssize_t sweeps
    cdef readonly dict standing
    cdef readonly object granted, starved, schedule_sweep
    cdef object _report_stall
    cdef bint _stall_reported

    cpdef Py_ssize_t share_limit(self, Py_ssize_t share)
    cpdef Py_ssize_t grant_limit(self, Py_ssize_t unused)


cdef class PooledReceiveCredit(ReceiveCredit):
    cdef readonly Py_ssize_t granted
    cdef readonly bint _closed
    cdef Py_ssize_t share, _least, _slots, _target, _unused, _due, _used, _idle_sweeps
    cdef Py_ssize_t _stalled_sweeps, _last_refill, _read_in
    cdef CreditPool _pool
    cdef object _spares_taken
    cdef bint _recalling, _far

    cpdef bint admit_batch(self, Py_ssize_t cost)
    cpdef bint admit_expected(self, Py_ssize_t cost)
    cpdef release(self, Py_ssize_t cost)
    cpdef refill(self)
    cdef _handle_due(self)
    cdef bint _is_mute(self)
    cdef Py_ssize_t _deserved_grant(self, bint waiting, bint mute)
    cdef _grant(self, Py_ssize_t total)
    cdef bint _is_draining(self, Py_ssize_t limit)
    cpdef Py_ssize_t _limit(self)
    cdef _book(self)


cdef class PooledSendCredit(SendCredit):
    cdef Py_ssize_t _slots
    cdef double _rest_ends
    cdef object _spares
