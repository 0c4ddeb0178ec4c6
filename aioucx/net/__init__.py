"""Internal: the UDP socket and name resolution. Nothing here knows the protocol."""
