import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
OUTPUTS = {
    "probe": "tag 7: [0.5, 1.5, 2.5]",
    "sync_send": "ready for a job\nthe job was taken",
    "vectored_send": "3840 by 2160, in 8294400 bytes",
    "objects": "{'error': 'not msgpack'}\n{'sum': 6.5}",
    "numpy_arrays": "[ 2. 20.] float32 (200000, 2)",
    "active_messages": "stored 8000000 bytes\nknown already",
    "stream": "TEXT: 1000 lines",
    "remote_memory": "['Ada', 'Edsger', 'Grace']",
    "packed_address": "hello yourself",
    "screen": "cannot connect to 127.0.0.1:PORT: it refused: busy, try later",
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_example_prints_its_result_and_logs_nothing(name, capsys, caplog):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert re.sub(r":\d+:", ":PORT:", capsys.readouterr().out) == OUTPUTS[name] + "\n"
    assert not caplog.records
