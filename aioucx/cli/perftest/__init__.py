"""`aioucx perftest`: the tests, flags and columns of `ucx_perftest`."""
