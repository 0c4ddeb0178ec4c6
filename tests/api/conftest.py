"""Child processes that run the files in `programs/`, and a port that refuses."""

import asyncio
import socket
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture
def spawn(cleanup):
    """`await spawn(name, *arguments)` starts a program, which is killed after the test."""

    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.communicate()

    async def start(name, *arguments, prefix=()):
        command = *prefix, sys.executable, "-Wdefault", "-u", PROGRAMS / f"{name}.py", *arguments
        process = await asyncio.create_subprocess_exec(*map(str, command), stdout=PIPE, stderr=PIPE)
        cleanup.push_async_callback(end, process)
        return process

    return start


@pytest.fixture
def closed_port():
    """A port that the kernel reports as closed, and that nobody else can take meanwhile."""
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", 0))
        holder.connect(holder.getsockname())
        yield holder.getsockname()[1]
