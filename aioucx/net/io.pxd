cdef extern from "<netinet/in.h>":
    struct in_addr:
        pass
    struct in6_addr:
        pass
    struct sockaddr_in:
        unsigned short sin_family
        unsigned short sin_port
        in_addr sin_addr
    struct sockaddr_in6:
        unsigned short sin6_family
        unsigned short sin6_port
        unsigned int sin6_flowinfo
        in6_addr sin6_addr
        unsigned int sin6_scope_id

cdef extern from "<sys/socket.h>":
    struct iovec:
        void *iov_base
        size_t iov_len
    struct msghdr:
        void *msg_name
        unsigned int msg_namelen
        iovec *msg_iov
        size_t msg_iovlen
        void *msg_control
        size_t msg_controllen
        int msg_flags
    struct mmsghdr:
        msghdr msg_hdr
        unsigned int msg_len


cdef enum:
    MAX_BATCH = 32  # datagrams in one system call


# What a `msghdr` points to.
cdef struct Envelope:
    iovec data
    sockaddr_in6 name  # the larger of the two families
    size_t control[10]  # packet info and a segment size, aligned for `cmsghdr`

cdef struct Batch:
    mmsghdr messages[MAX_BATCH]
    Envelope envelopes[MAX_BATCH]


cdef class AddressBook:
    cdef int _family
    cdef unsigned int name_size
    cdef dict _addresses, _names
    cdef Py_ssize_t _limit
    cdef tuple _last_address
    cdef sockaddr_in6 _last_name

    cdef tuple address_of(self, const sockaddr_in6 *name)
    cdef bint name_of(self, tuple address, sockaddr_in6 *name) except -1
    cdef tuple _decode(self, const sockaddr_in6 *name)
    cdef bint _encode(self, tuple address, sockaddr_in6 *name) except -1
    cdef _add(self, tuple address, bytes key)


cdef class DatagramIO:
    # A simulation's subclass sets these.
    cdef public bytearray buffer
    cdef public Py_ssize_t size
    cdef public tuple sender, source
    cdef public bint drained
    cdef readonly int buffered
    cdef public bint gso
    cdef public object on_error
    cdef readonly object refusals, unsent

    cdef object _socket
    cdef tuple _address
    cdef int _fd
    cdef AddressBook _book

    cdef Batch *_incoming
    cdef list _slots, _pins
    cdef int _wanted, _next
    cdef bint _pktinfo, _emptied, _bulky
    cdef bytes _last_pktinfo

    cdef Batch *_outgoing
    cdef char *_held_bytes
    cdef list _held_sources
    cdef int _held
    cdef bint _corked

    cpdef bint read(self) except -1
    cpdef send(self, datagram, tuple address, tuple source)
    cpdef send_parts(self, parts, tuple address, tuple source)
    cpdef send_train(self, train, Py_ssize_t stride, tuple address, tuple source)
    cpdef cork(self)
    cpdef uncork(self)

    cdef bint _receive(self) except -1
    cdef _add_slots(self)
    cdef _note_source(self, msghdr *message)
    cdef bint _send(
        self, iovec *parts, int count, Py_ssize_t stride, tuple address, tuple source
    ) except -1
    cdef _hold(self, iovec *parts, int count, tuple address, tuple source)
    cdef _flush(self)
