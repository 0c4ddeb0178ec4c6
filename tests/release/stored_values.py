"""What the files in `stored/` hold. Every release can import this."""

import msgpack
import numpy as np

PLAIN = {
    "scalars": [None, True, -(2**63), 2**64 - 1, 0.1, "snow ☃", b"\x00\xff"],
    (1, (2, 3)): {4: []},
    "extension": msgpack.ExtType(5, b"mine"),
    "time": msgpack.Timestamp(1_700_000_000, 5),
}
RECORD = np.dtype([("id", "u1"), (("title", "at"), ">f8", (2,)), ("name", "U3")], align=True)
ARRAYS = {
    "c": np.arange(6, dtype="<f4").reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)),
    "strided": np.arange(10, dtype="<i8")[::3],
    "empty": np.zeros((0, 2), bool),
    "dates": np.array(["2026-01-02"], "datetime64[D]"),
    "records": np.array([(1, (2, 3), "Ada"), (4, (5, 6), "Bo")], RECORD),
    "scalar": np.int8(3),
}

# The name of each JSON file, and the command that prints it with `--json`.
COMMANDS = {
    "info": "info",
    "settings": "info -cf",
    "perftest": "perftest -l -n 5",
    "calibrate": "calibrate --rounds 1",
    "incast": "incast --senders 1 --stall 50ms --duration 200ms --modes credit",
    "trace": "trace trace.jsonl",
}
