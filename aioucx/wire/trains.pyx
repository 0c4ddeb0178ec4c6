# cython: overflowcheck=False
"""The compiled twin of `trains.py`. It copies each byte once."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from libc.string cimport memcmp, memcpy

from aioucx.wire.codec cimport WireHeader, htole16, le16toh

from aioucx.wire import datagrams

MAX_SEGMENTS = 64  # Linux's limit for one GSO call

cdef enum:
    HEADER_SIZE = 28
    COMMON = 4  # from this offset on, all the headers of a train are the same

cdef Py_ssize_t BASE_SIZE = datagrams.BASE_SIZE, MAX_SIZE = datagrams.MAX_SIZE
cdef Py_ssize_t MOST_SEGMENTS = MAX_SEGMENTS
cdef uint8_t DATA = datagrams.DATA, KIND_MASK = datagrams.KIND_MASK


cpdef Py_ssize_t longest(Py_ssize_t stride) except -1:
    """How many segments of this size one train can hold."""
    return min(MOST_SEGMENTS, MAX_SIZE // stride)


cdef class TrainWriter:
    """Cuts a payload into a train."""

    cpdef bytearray write(self, bytes header, Py_ssize_t stride, list parts, uint8_t last_kind):
        """The train for `parts`, given the header of its first segment."""
        cdef Py_ssize_t step = stride - HEADER_SIZE, size = 0, count, index, done = 0
        cdef Py_buffer view
        for part in parts:
            size += len(part)
        if len(header) != HEADER_SIZE or not (0 < step <= MAX_SIZE and 0 < size <= MAX_SIZE):
            raise ValueError(f"{size} bytes make no train with a stride of {stride}")
        count = (size + step - 1) // step
        cdef bytearray train = PyByteArray_FromStringAndSize(NULL, size + count * HEADER_SIZE)
        cdef char *start = PyByteArray_AS_STRING(train)
        for index in range(count):
            memcpy(start + index * stride, <char *>header, HEADER_SIZE)
            start[index * stride] = <char>index
        cdef WireHeader *last = <WireHeader *>(start + (count - 1) * stride)
        last.length = htole16(HEADER_SIZE + size - (count - 1) * step)
        last.kind = last_kind
        for part in parts:
            PyObject_GetBuffer(part, &view, PyBUF_SIMPLE)
            if view.len <= size - done:
                scatter(start, step, done, <char *>view.buf, view.len)
            done += view.len
            PyBuffer_Release(&view)
        if done != size:
            raise ValueError("the parts of a train must be buffers of single bytes")
        return train


cdef void scatter(
    char *train, Py_ssize_t step, Py_ssize_t offset, const char *data, Py_ssize_t size
) noexcept:
    """Copy to `offset` of a train's payload, stepping over the headers."""
    cdef Py_ssize_t index = offset // step, piece
    while size:
        index += 1
        piece = min(size, index * step - offset)
        memcpy(train + index * HEADER_SIZE + offset, data, piece)
        data += piece
        offset += piece
        size -= piece


cdef class TrainReader:
    """Recognises a train at the start of a receive buffer."""

    cpdef tuple read(self, buffer, Py_ssize_t size, Py_ssize_t stride):
        """The last segment's kind and the whole payload, unless these datagrams are no train."""
        if not BASE_SIZE <= stride < size <= len(<bytearray?>buffer):
            return None
        cdef const char *start = PyByteArray_AS_STRING(buffer)
        cdef Py_ssize_t fulls = (size - 1) // stride, step = stride - HEADER_SIZE, index
        cdef Py_ssize_t tail = size - fulls * stride - HEADER_SIZE
        if tail <= 0:
            return None
        cdef const WireHeader *first = <const WireHeader *>start
        cdef const WireHeader *last = <const WireHeader *>(start + fulls * stride)
        for index in range(1, fulls):
            if (
                <uint8_t>start[index * stride] != first.index + index
                or memcmp(start + index * stride + 1, start + 1, HEADER_SIZE - 1)
            ):
                return None
        if (
            last.index != first.index + fulls
            or le16toh(last.length) != HEADER_SIZE + tail
            or last.kind & KIND_MASK != DATA
            or memcmp(<const char *>last + COMMON, start + COMMON, HEADER_SIZE - COMMON)
        ):
            return None
        cdef bytearray payload = PyByteArray_FromStringAndSize(NULL, fulls * step + tail)
        cdef char *target = PyByteArray_AS_STRING(payload)
        for index in range(fulls):
            memcpy(target + index * step, start + index * stride + HEADER_SIZE, step)
        memcpy(target + fulls * step, <const char *>last + HEADER_SIZE, tail)
        return last.kind, payload
