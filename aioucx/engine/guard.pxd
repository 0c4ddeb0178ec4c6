cimport cython

from aioucx.engine cimport threads as threading


@cython.final
cdef class EngineGuard:
    cdef public bint lent
    cdef public object recall, on_reentry
    cdef public unsigned long thread
    cdef readonly bint busy
    cdef readonly object failure
    cdef object _events, _check_caller, _on_failure
    cdef bint _telling

    cpdef enter(self)
    cpdef leave(self)
