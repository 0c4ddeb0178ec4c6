"""Internal: a reliable, ordered stream of bytes over datagrams. UCX calls this layer UCT."""
