from libc.stdint cimport uint8_t

cpdef Py_ssize_t longest(Py_ssize_t stride) except -1


cdef class TrainWriter:
    cpdef bytearray write(self, bytes header, Py_ssize_t stride, list parts, uint8_t last_kind)


cdef class TrainReader:
    cpdef tuple read(self, buffer, Py_ssize_t size, Py_ssize_t stride)
