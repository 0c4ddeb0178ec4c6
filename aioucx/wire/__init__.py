"""Internal: the layouts of datagrams and frames. Nothing here keeps protocol state."""
