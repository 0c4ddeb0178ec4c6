cimport cython


@cython.final
cdef class RoundTrip:
    cdef readonly double least, smoothed, probe_timeout
    cdef bint _measured
    cdef double _variation

    cpdef handle_sample(self, double sample)
