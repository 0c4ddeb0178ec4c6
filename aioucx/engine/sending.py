"""What a connection and its driver agree on about small sends."""

BATCH_SIZE = 16 * 1024  # bytes to a datagram in a burst: more would leave the peer idle meanwhile
LARGEST_BATCH = 440 * 1024  # bytes: within one batch of the largest datagrams, and the queue

# What became of a `try_send`.
NOT_SENT = 0
SENT = 1
HELD_UP = 2  # it is taken, but the transport waits, perhaps for an ACK that lies in the socket
