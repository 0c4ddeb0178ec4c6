"""The last of four ranks. It passes one barrier, and then waits for a signal."""

import sys
import time

from aioucx import sync

with sync.join(rank=3, size=4, address=sys.argv[1]) as group:
    group.barrier()
    group[0].send(b"ready")
    time.sleep(60)
