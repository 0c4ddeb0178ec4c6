# cython: overflowcheck=False
"""The compiled twin of `codec.py`. A module that cimports these gets the fields as C numbers."""

import struct

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport (
    PyByteArray_AS_STRING,
    PyByteArray_CheckExact,
    PyByteArray_FromStringAndSize,
    PyByteArray_GET_SIZE,
)
from libc.string cimport memcpy

from aioucx.wire import frames

COMPILED = True

cdef uint32_t PLAIN_MESSAGE = frames.EAGER | frames.TAG_CHANNEL


cpdef (uint8_t, uint16_t, uint8_t, uint32_t, uint64_t, uint32_t, uint32_t, uint32_t) unpack_header(
    buffer, Py_ssize_t at
):
    cdef WireHeader header
    copy_out(&header, sizeof(header), buffer, at)
    return (
        header.index,
        le16toh(header.length),
        header.kind,
        le32toh(header.generation),
        le64toh(header.connection_id),
        le32toh(header.psn),
        le32toh(header.ack),
        le32toh(header.room),
    )


cpdef bytes pack_header(
    uint8_t index,
    uint16_t length,
    uint8_t kind,
    uint32_t generation,
    uint64_t connection_id,
    uint32_t psn,
    uint32_t ack,
    uint32_t room,
):
    cdef WireHeader header = WireHeader(
        index,
        htole16(length),
        kind,
        htole32(generation),
        htole64(connection_id),
        htole32(psn),
        htole32(ack),
        htole32(room),
    )
    return (<char *>&header)[:sizeof(header)]


cpdef (uint32_t, uint32_t, uint64_t) unpack_frame(buffer, Py_ssize_t at):
    cdef WireFrame frame
    copy_out(&frame, sizeof(frame), buffer, at)
    return le32toh(frame.code), le32toh(frame.length), le64toh(frame.word)


cpdef bytes pack_frame(uint32_t code, uint32_t length, uint64_t word):
    cdef WireFrame frame = WireFrame(htole32(code), htole32(length), htole64(word))
    return (<char *>&frame)[:sizeof(frame)]


cpdef list unpack_messages(bytearray data, Py_ssize_t at, Py_ssize_t end, Py_ssize_t base):
    cdef WireFrame frame
    cdef Py_ssize_t start, length, header_size = sizeof(frame)
    cdef list messages = []
    while end - at >= header_size:
        copy_out(&frame, header_size, data, at)
        start, length = at + header_size, le32toh(frame.length)
        at = start + length
        if le32toh(frame.code) != PLAIN_MESSAGE or at > end:
            break
        length = min(length, PyByteArray_GET_SIZE(data) - start)  # as a slice would be
        body = PyByteArray_FromStringAndSize(PyByteArray_AS_STRING(data) + start, length)
        messages.append((le64toh(frame.word), body, base + at))
    return messages


cdef inline int copy_out(void *target, Py_ssize_t size, buffer, Py_ssize_t at) except -1:
    cdef Py_buffer view
    if PyByteArray_CheckExact(buffer) and 0 <= at <= PyByteArray_GET_SIZE(buffer) - size:
        memcpy(target, PyByteArray_AS_STRING(buffer) + at, size)
        return 0
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    try:
        if not 0 <= at <= view.len - size:
            raise struct.error(f"a buffer of {view.len} bytes has no {size} at offset {at}")
        memcpy(target, <char *>view.buf + at, size)
    finally:
        PyBuffer_Release(&view)
    return 0
