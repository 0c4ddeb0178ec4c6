"""What a release stored opens today, whole. `store.py` wrote the files in `stored/`."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import msgpack
import numpy as np
import pytest

import aioucx
from aioucx import objects
from tests.release.stored_values import ARRAYS, COMMANDS, PLAIN

STORED = Path(__file__).parent / "stored"
ADDRESS_MAGIC_SIZE = 5
SECRET_SIZE = 16


def each_stored(pattern):
    paths = sorted(STORED.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(STORED)))


@cache
def output(command, directory=None):
    arguments = [sys.executable, "-m", "aioucx", *command.split()]
    return subprocess.run(arguments, stdout=subprocess.PIPE, cwd=directory, check=True).stdout


def leaves(value, path=""):
    """Each value in a JSON document, by its path of keys and indexes."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{key}")
    else:
        yield path, value


def keys(value, path=""):
    """The path of every key, whatever the lengths of the lists."""
    if isinstance(value, list):
        return set().union(*(keys(item, f"{path}[]") for item in value))
    if isinstance(value, dict):
        return {path}.union(*(keys(item, f"{path}.{key}") for key, item in value.items()))
    return {path}


@each_stored("key.bin")
async def test_a_packed_key_reaches_the_region_with_its_secret(path, pair):
    client, server = pair
    with server.worker.map_memory(memory := bytearray(5)) as region:
        await client.put(b"hello", path.read_bytes()[:-SECRET_SIZE] + region.key[-SECRET_SIZE:])
    assert memory == b"hello"


@each_stored("address.bin")
async def test_a_packed_address_reaches_the_worker_with_its_port_and_id(path, make_worker):
    worker, stored = make_worker(), path.read_bytes()
    ours = msgpack.unpackb(worker.pack_address()[ADDRESS_MAGIC_SIZE:])
    fields = msgpack.unpackb(stored[ADDRESS_MAGIC_SIZE:]) | {"port": worker.port, "id": ours["id"]}
    address = stored[:ADDRESS_MAGIC_SIZE] + msgpack.packb(fields)
    await (await make_worker().connect_address(address)).send(b"hello")
    assert (await worker.recv()).data == b"hello"


@each_stored("plain.bin")
def test_an_encoded_value_decodes(path):
    assert objects.decode(path.read_bytes()) == PLAIN


@each_stored("arrays.bin")
def test_encoded_arrays_decode_with_their_types_and_order(path):
    decoded = objects.decode(path.read_bytes())
    assert decoded.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        assert type(decoded[name]) is type(array)
        np.testing.assert_array_equal(decoded[name], array, strict=True)
    assert decoded["fortran"].flags.f_contiguous


@each_stored("key-file.pem")
async def test_a_key_file_lets_in_its_holders_only(path, tmp_path, make_worker):
    key_file = Path(shutil.copy(path, tmp_path))
    key_file.chmod(0o600)  # Git keeps no such mode
    listener = make_worker(key_file=key_file).listen()
    await (await make_worker(key_file=key_file).connect("127.0.0.1", listener.port)).send(b"hello")
    assert (await (await listener.accept()).recv()).data == b"hello"
    with pytest.raises(aioucx.ConnectError, match="TLS"):
        await make_worker().connect("127.0.0.1", listener.port)


@each_stored("trace.jsonl")
def test_a_trace_gives_the_summary_that_its_release_gave(path):
    then = json.loads(path.with_suffix(".json").read_text())
    now = json.loads(output(f"{COMMANDS['trace']} --json", path.parent))
    assert set(leaves(then)) - set(leaves(now)) == set()


@each_stored("trace.jsonl")
def test_every_event_of_a_trace_is_listed(path):
    _header, *events = path.read_text().splitlines()
    assert len(output(f"{COMMANDS['trace']} --events", path.parent).splitlines()) == len(events)


@each_stored("*.json")
def test_a_commands_json_keeps_its_version_and_keys(path):
    directory = path.parent if path.stem == "trace" else None
    then = json.loads(path.read_text())
    now = json.loads(output(f"{COMMANDS[path.stem]} --json", directory))
    assert now["version"] == then["version"]
    assert keys(then) - keys(now) == set()
