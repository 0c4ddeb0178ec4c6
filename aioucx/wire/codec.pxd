from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "<endian.h>" nogil:
    uint16_t htole16(uint16_t)
    uint32_t htole32(uint32_t)
    uint64_t htole64(uint64_t)
    uint16_t le16toh(uint16_t)
    uint32_t le32toh(uint32_t)
    uint64_t le64toh(uint64_t)


# As on the wire: little-endian, and at any alignment.
cdef packed struct WireHeader:
    uint8_t index
    uint16_t length
    uint8_t kind
    uint32_t generation
    uint64_t connection_id
    uint32_t psn
    uint32_t ack
    uint32_t room

cdef packed struct WireFrame:
    uint32_t code
    uint32_t length
    uint64_t word


cpdef (uint8_t, uint16_t, uint8_t, uint32_t, uint64_t, uint32_t, uint32_t, uint32_t) unpack_header(
    buffer, Py_ssize_t at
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
)
cpdef (uint32_t, uint32_t, uint64_t) unpack_frame(buffer, Py_ssize_t at)
cpdef bytes pack_frame(uint32_t code, uint32_t length, uint64_t word)
cpdef list unpack_messages(bytearray data, Py_ssize_t at, Py_ssize_t end, Py_ssize_t base)
