# cython: overflowcheck=False
"""The compiled twin of `io.py`, for Linux. It reads and sends many datagrams in one system call."""

from collections import deque

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.errno cimport EAGAIN, errno
from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcmp, memcpy, memset

from aioucx.net import linux
from aioucx.net.failures import MAX_REFUSALS, resend, send_unsent
from aioucx.net.routes import answer_from, route_back


cdef extern from "<sys/socket.h>" nogil:
    enum:
        AF_INET6
    struct sockaddr:
        pass
    struct cmsghdr:
        size_t cmsg_len
        int cmsg_level
        int cmsg_type
    cmsghdr *CMSG_FIRSTHDR(msghdr *)
    cmsghdr *CMSG_NXTHDR(msghdr *, cmsghdr *)
    unsigned char *CMSG_DATA(cmsghdr *)
    size_t CMSG_LEN(size_t)
    size_t CMSG_SPACE(size_t)
    int recvmmsg(int, mmsghdr *, unsigned int, int, void *)
    int sendmmsg(int, mmsghdr *, unsigned int, int)
    ssize_t sendmsg(int, const msghdr *, int)
    ssize_t sendto(int, const void *, size_t, int, const sockaddr *, unsigned int)

cdef extern from "<arpa/inet.h>":
    enum:
        IPPROTO_UDP
        INET6_ADDRSTRLEN
    uint16_t htons(uint16_t)
    uint16_t ntohs(uint16_t)
    uint32_t htonl(uint32_t)
    uint32_t ntohl(uint32_t)
    int inet_pton(int, const char *, void *)
    const char *inet_ntop(int, const void *, char *, unsigned int)

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject *)


cdef enum:
    SLOT_SIZE = 64 * 1024  # bytes: more than any datagram, or any batch that GRO makes
    FIRST_SLOTS = 2  # with one, no read that succeeds could show the socket to be empty
    READ_AHEAD = 128 * 1024  # bytes in one call: more would leave the cache before they are used
    BULK_SIZE = 32 * 1024  # bytes from which a call is long enough to release the GIL for
    SMALL_SIZE = 2048  # bytes up to which a copy costs less than a system call
    MAX_PARTS = 64  # buffers that are gathered by the kernel, and not joined first
    FIRST_ADDRESSES = 64

cdef int UDP_SEGMENT = linux.UDP_SEGMENT


@cython.final
cdef class AddressBook:
    """Translates between address tuples and the kernel's `sockaddr` names, once for each peer.

    Whenever it has doubled, it forgets the addresses that nothing else refers to. So it is as
    large as the number of peers needs, and strangers cannot fill it.
    """

    def __init__(self, int family):
        self._family = family
        self.name_size = sizeof(sockaddr_in6) if family == AF_INET6 else sizeof(sockaddr_in)
        self._addresses, self._names = {}, {}
        self._limit = FIRST_ADDRESSES

    cdef tuple address_of(self, const sockaddr_in6 *name):
        if self._last_address is not None and not memcmp(name, &self._last_name, self.name_size):
            return self._last_address
        cdef bytes key = (<const char *>name)[:self.name_size]
        cdef tuple address = self._addresses.get(key)
        if address is None:
            address = self._decode(name)
            self._add(address, key)
        self._last_address, self._last_name = address, name[0]
        return address

    cdef bint name_of(self, tuple address, sockaddr_in6 *name) except -1:
        """Fill in the name, unless the address is not a numeric one of this family."""
        if address is self._last_address and address is not None:
            name[0] = self._last_name
            return True
        cdef bytes key = self._names.get(address)
        if key is not None:
            memcpy(name, <char *>key, self.name_size)
            return True
        if not self._encode(address, name):
            return False
        if self._decode(name) == address:  # no other spelling may become a datagram's sender
            self._add(address, (<char *>name)[:self.name_size])
        return True

    cdef tuple _decode(self, const sockaddr_in6 *name):
        cdef char host[INET6_ADDRSTRLEN]
        cdef uint16_t port = ntohs(name.sin6_port)  # at the same place in both families
        if self._family == AF_INET6:
            inet_ntop(AF_INET6, &name.sin6_addr, host, sizeof(host))
            return host.decode("ascii"), port, ntohl(name.sin6_flowinfo), name.sin6_scope_id
        inet_ntop(self._family, &(<const sockaddr_in *>name).sin_addr, host, sizeof(host))
        return host.decode("ascii"), port

    cdef bint _encode(self, tuple address, sockaddr_in6 *name) except -1:
        cdef bytes host = address[0].partition("%")[0].encode()
        memset(name, 0, sizeof(sockaddr_in6))
        name.sin6_family, name.sin6_port = self._family, htons(address[1])
        if self._family != AF_INET6:
            return inet_pton(self._family, host, &(<sockaddr_in *>name).sin_addr) == 1
        name.sin6_flowinfo = htonl(address[2]) if len(address) > 2 else 0
        name.sin6_scope_id = address[3] if len(address) > 3 else 0
        return inet_pton(AF_INET6, host, &name.sin6_addr) == 1

    cdef _add(self, tuple address, bytes key):
        if len(self._names) >= self._limit:
            self._addresses = {}
            # Two references are ours: `_names` and the loop's.
            for known in self._names:
                if Py_REFCNT(<PyObject *>known) > 2:
                    self._addresses[self._names[known]] = known
            self._names = {known: name for name, known in self._addresses.items()}
            self._limit = max(<Py_ssize_t>FIRST_ADDRESSES, 2 * len(self._names))
        self._addresses[key], self._names[address] = address, key


cdef class DatagramIO:
    """Reads a socket, and is the `Link` that sends on it. `io.py` describes the interface."""

    def __init__(self, sock, bint gso, bint pktinfo):
        self._socket, self._fd, self._address = sock, sock.fileno(), sock.getsockname()
        self._book = AddressBook(sock.family)
        self._pktinfo, self._last_pktinfo = pktinfo, b""
        self._slots, self._pins, self._wanted = [], [], FIRST_SLOTS
        self.buffer, self.sender, self.source = bytearray(), (), ()
        self.gso = gso
        self.on_error = lambda: None
        self.refusals = deque(maxlen=MAX_REFUSALS)
        self.unsent = deque()

    def __dealloc__(self):
        PyMem_Free(self._incoming)
        PyMem_Free(self._outgoing)
        PyMem_Free(self._held_bytes)

    def route(self, address, source):
        return route_back(self._socket.family, self._address, address, source)

    def close(self):
        """Send what is held back, and close the socket."""
        try:
            self.uncork()
        finally:
            self._fd, self.buffered = -1, 0
            self._socket.close()

    # Reading

    cpdef bint read(self) except -1:
        """Take the next datagram, if there is one."""
        if not self.buffered and not self._receive():
            return False
        cdef int slot = self._next
        self._next += 1
        self.buffered -= 1
        self.drained = self._emptied and not self.buffered
        self.buffer = self._slots[slot]
        self.size = self._incoming.messages[slot].msg_len
        self.sender = self._book.address_of(&self._incoming.envelopes[slot].name)
        if self._pktinfo:
            self._note_source(&self._incoming.messages[slot].msg_hdr)
        return True

    cdef bint _receive(self) except -1:
        cdef int slot, count, failure, wanted = self._wanted
        cdef unsigned int largest = 1
        if len(self._slots) < wanted:
            self._add_slots()
        cdef mmsghdr *messages = self._incoming.messages
        for slot in range(wanted):
            messages[slot].msg_hdr.msg_namelen = sizeof(sockaddr_in6)
            if self._pktinfo:
                messages[slot].msg_hdr.msg_controllen = sizeof(self._incoming.envelopes[0].control)
        if self._bulky:
            with nogil:
                count = recvmmsg(self._fd, messages, wanted, 0, NULL)
                failure = errno
        else:
            count = recvmmsg(self._fd, messages, wanted, 0, NULL)
            failure = errno
        if count <= 0:
            self._bulky, self.drained = False, failure == EAGAIN
            if not self.drained:
                self.on_error()
            return False
        for slot in range(count):
            largest = max(largest, messages[slot].msg_len)
        self._next, self.buffered = 0, count
        self._emptied, self._bulky = count < wanted, largest >= BULK_SIZE
        if count == wanted:
            wanted = min(2 * wanted, <int>MAX_BATCH)
        self._wanted = max(<int>FIRST_SLOTS, min(wanted, <int>(READ_AHEAD // largest)))
        return True

    cdef _add_slots(self):
        """Slots are not cleared, so their pages take no memory until a datagram reaches them."""
        cdef int slot
        cdef Envelope *envelope
        cdef msghdr *message
        if self._incoming is NULL:
            self._incoming = <Batch *>allocate(sizeof(Batch))
        for slot in range(len(self._slots), self._wanted):
            buffer = PyByteArray_FromStringAndSize(NULL, SLOT_SIZE)
            self._pins.append(memoryview(buffer))  # the kernel has its address: it must not move
            envelope = &self._incoming.envelopes[slot]
            message = &self._incoming.messages[slot].msg_hdr
            memset(envelope, 0, sizeof(Envelope))
            envelope.data = iovec(PyByteArray_AS_STRING(buffer), SLOT_SIZE)
            point_at(message, envelope, sizeof(sockaddr_in6))
            self._slots.append(buffer)

    cdef _note_source(self, msghdr *message):
        cdef cmsghdr *item = CMSG_FIRSTHDR(message)
        cdef Py_ssize_t size
        while item is not NULL:
            size = item.cmsg_len - CMSG_LEN(0)
            if item.cmsg_level != IPPROTO_UDP and (
                size != len(self._last_pktinfo)
                or memcmp(CMSG_DATA(item), <char *>self._last_pktinfo, size)
            ):
                pktinfo = (<char *>CMSG_DATA(item))[:size]
                self.source = answer_from((item.cmsg_level, item.cmsg_type, pktinfo))
                self._last_pktinfo = pktinfo
            item = CMSG_NXTHDR(message, item)

    # Sending. What fails is left to `resend`.

    cpdef send(self, datagram, tuple address, tuple source):
        self.send_train(datagram, 0, address, source)

    cpdef send_parts(self, parts, tuple address, tuple source):
        cdef Py_buffer views[MAX_PARTS]
        cdef iovec pieces[MAX_PARTS]
        cdef int count = 0, index
        try:
            for part in parts:
                if count == MAX_PARTS:
                    return self.send(b"".join(parts), address, source)
                PyObject_GetBuffer(part, &views[count], PyBUF_SIMPLE)
                pieces[count] = iovec(views[count].buf, views[count].len)
                count += 1
            if not self._send(pieces, count, 0, address, source):
                resend(self, self._socket, b"".join(parts), 0, address, source)
        finally:
            for index in range(count):
                PyBuffer_Release(&views[index])

    cpdef send_train(self, train, Py_ssize_t stride, tuple address, tuple source):
        cdef Py_buffer view
        cdef iovec whole
        cdef Py_ssize_t start = 0
        cdef bint corked = self._corked
        PyObject_GetBuffer(train, &view, PyBUF_SIMPLE)
        try:
            if self.gso or stride <= 0:
                whole = iovec(view.buf, view.len)
                if not self._send(&whole, 1, stride, address, source):
                    resend(self, self._socket, train, stride, address, source)
                return
            self._corked = True
            while start < view.len:
                self.send(memoryview(train)[start : start + stride], address, source)
                start += stride
            if not corked:
                self.uncork()
        finally:
            self._corked = corked
            PyBuffer_Release(&view)

    def send_unsent(self):
        send_unsent(self, self._socket)

    cpdef cork(self):
        """Until `uncork`, small datagrams are held back, to leave in order by one call."""
        self._corked = True

    cpdef uncork(self):
        """Send what is held back. Corks do not nest."""
        self._corked = False
        if self._held:
            self._flush()

    cdef bint _send(
        self, iovec *parts, int count, Py_ssize_t stride, tuple address, tuple source
    ) except -1:
        cdef Envelope envelope
        cdef msghdr message
        cdef size_t size = 0
        cdef ssize_t sent
        cdef int index
        cdef uint16_t segment_size = stride
        for index in range(count):
            size += parts[index].iov_len
        if self._corked and size <= SMALL_SIZE and not stride:
            self._hold(parts, count, address, source)
            return True
        if self._held:
            self._flush()
        if self.unsent or not self._book.name_of(address, &envelope.name):
            return False
        point_at(&message, &envelope, self._book.name_size)
        message.msg_iov, message.msg_iovlen = parts, count
        add_source(&message, source)
        if stride:
            add_control(&message, IPPROTO_UDP, UDP_SEGMENT, &segment_size, sizeof(segment_size))
        if size < BULK_SIZE:
            return send_message(self._fd, &message) >= 0
        with nogil:
            sent = send_message(self._fd, &message)
        return sent >= 0

    cdef _hold(self, iovec *parts, int count, tuple address, tuple source):
        cdef sockaddr_in6 name
        cdef int index
        if self._outgoing is NULL:
            self._held_sources = [()] * MAX_BATCH
            self._held_bytes = <char *>allocate(MAX_BATCH * SMALL_SIZE)
            self._outgoing = <Batch *>allocate(sizeof(Batch))
        if not self._book.name_of(address, &name):
            return
        cdef Envelope *envelope = &self._outgoing.envelopes[self._held]
        cdef msghdr *message = &self._outgoing.messages[self._held].msg_hdr
        cdef char *start = self._held_bytes
        if self._held:
            start = <char *>envelope[-1].data.iov_base + envelope[-1].data.iov_len
        envelope.name, envelope.data = name, iovec(start, 0)
        for index in range(count):
            memcpy(start + envelope.data.iov_len, parts[index].iov_base, parts[index].iov_len)
            envelope.data.iov_len += parts[index].iov_len
        point_at(message, envelope, self._book.name_size)
        add_source(message, source)
        self._held_sources[self._held] = source
        self._held += 1
        if self._held == MAX_BATCH:
            self._flush()

    cdef _flush(self):
        cdef mmsghdr *messages = self._outgoing.messages
        cdef Envelope *envelope
        cdef int count = self._held, done = 0, sent
        cdef bint corked = self._corked
        if count == 1 and not self.unsent and send_message(self._fd, &messages[0].msg_hdr) >= 0:
            self._held = 0
            return
        self._held, self._corked = 0, False  # nothing that `resend` calls may write to the batch
        try:
            while done < count:
                if count > 1 and not self.unsent:
                    sent = sendmmsg(self._fd, messages + done, count - done, 0)
                    done += max(sent, 0)
                if done < count:  # the call stopped at a datagram that failed
                    envelope = &self._outgoing.envelopes[done]
                    datagram = (<char *>envelope.data.iov_base)[:envelope.data.iov_len]
                    address = self._book.address_of(&envelope.name)
                    resend(self, self._socket, datagram, 0, address, self._held_sources[done])
                    done += 1
        finally:
            self._corked = corked


cdef void *allocate(size_t size) except NULL:
    cdef void *memory = PyMem_Malloc(size)
    if memory is NULL:
        raise MemoryError
    return memory


cdef inline void point_at(msghdr *message, Envelope *envelope, unsigned int name_size) noexcept:
    memset(message, 0, sizeof(msghdr))
    message.msg_name, message.msg_namelen = &envelope.name, name_size
    message.msg_iov, message.msg_iovlen = &envelope.data, 1
    message.msg_control = envelope.control


cdef inline int add_source(msghdr *message, tuple source) except -1:
    cdef int level, kind
    cdef bytes data
    for level, kind, data in source:
        add_control(message, level, kind, <char *>data, len(data))
    return 0


cdef int add_control(msghdr *message, int level, int kind, const void *data, size_t size) except -1:
    if message.msg_controllen + CMSG_SPACE(size) > sizeof((<Envelope *>NULL).control):
        raise ValueError("too much ancillary data")
    cdef cmsghdr *item = <cmsghdr *>(<char *>message.msg_control + message.msg_controllen)
    memset(item, 0, CMSG_SPACE(size))
    item.cmsg_len, item.cmsg_level, item.cmsg_type = CMSG_LEN(size), level, kind
    memcpy(CMSG_DATA(item), data, size)
    message.msg_controllen += CMSG_SPACE(size)
    return 0


cdef inline ssize_t send_message(int fd, const msghdr *message) noexcept nogil:
    if message.msg_iovlen != 1 or message.msg_controllen:
        return sendmsg(fd, message, 0)
    # The kernel has less to copy in for this.
    cdef iovec *data = message.msg_iov
    return sendto(
        fd, data.iov_base, data.iov_len, 0, <sockaddr *>message.msg_name, message.msg_namelen
    )
