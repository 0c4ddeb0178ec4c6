"""Has the importable aioucx write its stored formats into the current directory."""

import asyncio
import dataclasses
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from stored_values import ARRAYS, COMMANDS, PLAIN

import aioucx

# As in the manual, but for a hundred years.
MAKE_KEY_FILE = "openssl req -x509 -newkey ed25519 -nodes -days 36500 -subj /CN=cluster"
SETTINGS = {field.name for field in dataclasses.fields(aioucx.Config)}


async def store_key_and_address():
    async with aioucx.Worker() as worker:
        Path("address.bin").write_bytes(worker.pack_address())
        Path("key.bin").write_bytes(worker.map_memory(bytearray(8)).key)


async def store_trace():
    with tempfile.TemporaryDirectory() as directory:
        config = aioucx.Config(trace=directory, rndv_thresh="1k")
        async with (
            await aioucx.listen() as listener,
            await aioucx.connect("127.0.0.1", listener.port, config=config) as client,
        ):
            server = await listener.accept()
            for size in (8, 2000):
                await asyncio.gather(client.send(bytes(size), 7), server.recv())
                await asyncio.gather(server.send(bytes(size), 8), client.recv())
            await client.reset()
        shutil.copyfile(*Path(directory).iterdir(), "trace.jsonl")


def store_objects():
    from aioucx import objects

    Path("plain.bin").write_bytes(b"".join(objects.encode(PLAIN)))
    Path("arrays.bin").write_bytes(b"".join(objects.encode(ARRAYS)))


def store_key_file():
    path = "key-file.pem"
    subprocess.run([*MAKE_KEY_FILE.split(), "-keyout", path, "-out", path], check=True)
    aioucx.Config(key_file=path)


def store_results():
    for name, command in COMMANDS.items():
        if name != "trace" or "trace" in SETTINGS:
            with open(f"{name}.json", "w") as file:
                arguments = [sys.executable, "-m", "aioucx", *command.split(), "--json"]
                subprocess.run(arguments, stdout=file, check=True)


if __name__ == "__main__":
    asyncio.run(store_key_and_address())
    if "trace" in SETTINGS:
        asyncio.run(store_trace())
    if importlib.util.find_spec("aioucx.objects"):
        store_objects()
    if "key_file" in SETTINGS:
        store_key_file()
    store_results()
