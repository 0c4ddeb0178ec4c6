cimport cython

# Renamed where the module has the same name from `aioucx.engine`, which Cython refuses.
from aioucx.engine.engine cimport Engine as CEngine
from aioucx.net.io cimport DatagramIO

cdef double READ_TIME
cdef Py_ssize_t CLOCK_INTERVAL, READ_COST


@cython.final
cdef class Pump:
    cdef readonly bint answer_due
    cdef readonly Py_ssize_t error_rounds
    cdef CEngine _engine
    cdef DatagramIO _io, _reader
    cdef object _socket, _clock
    cdef list _errors

    @cython.locals(until=double, reads=Py_ssize_t, cost=Py_ssize_t, clocked=Py_ssize_t)
    cpdef Py_ssize_t read(self, double now, Py_ssize_t most)
    cpdef transmit(self, double now)
