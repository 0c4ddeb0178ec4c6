"""The commands and programs of the how-to run as they stand, on one host and a free port."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs/how-to/tls.md"
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs the openssl command")
def test_each_step_works(tmp_path):
    page = PAGE.read_text().replace("node1", "localhost").replace("13337", str(free_port()))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"cwd": tmp_path, "env": environment, "text": True}
    python, server, outputs = shlex.quote(sys.executable), None, []
    try:
        for language, title, text in BLOCK.findall(page):
            if language == "text":
                assert outputs[-1] == text
                continue
            command = re.sub(r"(^| )aioucx ", f" exec {python} -m aioucx ", text)
            if language == "python":
                (tmp_path / title).write_text(text)
                command = f"exec {python} {title}"
            if title.lower().startswith("server"):
                server = subprocess.Popen(["sh", "-c", command], stderr=subprocess.PIPE, **options)
                if language == "sh":
                    assert "Waiting for a client" in server.stderr.readline()
                continue
            ran = subprocess.run(["sh", "-ec", command], capture_output=True, timeout=60, **options)
            assert ran.returncode == 0, ran.stderr
            if title:
                outputs.append(ran.stdout)
                server.kill()
                server.communicate()
    finally:
        if server is not None:
            server.kill()
            server.wait()
    assert len(outputs) == 2
    assert (tmp_path / "cluster.pem").stat().st_mode & 0o077 == 0
