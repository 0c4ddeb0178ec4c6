import re
from pathlib import Path


def peak_memory():
    # `getrusage` would start from the peak of the process that spawned this one.
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024
