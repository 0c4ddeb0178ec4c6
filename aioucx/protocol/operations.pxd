cimport cython


cdef class Operation:
    cdef public object future, owner, error, waiter
    cdef public double since
    cdef public bint done, needs_copy

    cpdef finish(self, error=*)


@cython.final
cdef class Watchers:
    cdef object _points

    @cython.locals(point=Py_ssize_t)
    cpdef reach(self, Py_ssize_t reached)
