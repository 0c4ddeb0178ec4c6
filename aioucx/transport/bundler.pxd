cimport cython


@cython.final
cdef class Bundler:
    cdef public bint open
    cdef public double now
    cdef public dict held
    cdef object _link

    cpdef start(self, double now)
    cpdef add(self, datagram, tuple address, source, Py_ssize_t limit)
    cpdef flush(self, tuple address)
    cpdef finish(self)
