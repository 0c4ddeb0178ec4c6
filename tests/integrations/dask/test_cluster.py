import asyncio
import functools
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from itertools import combinations
from pathlib import Path

import pytest
from distributed import Scheduler, Worker

from bench.namespace import SETUP, namespace
from tests.aio.waiting import until
from tests.certificates import key_file

ROOT = Path(__file__).parents[3]
GIB = 2**30
slow = [pytest.mark.slow, pytest.mark.timeout(900)]


@contextmanager
def process_group(*command):
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"PYTHONWARNINGS": "default"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    """Its output. The pipes end only with its last descendant, so a stray one times out."""
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out, err


def run_jobs(target, size, *options, prefix=()):
    module = "tests.integrations.dask.run_jobs"
    with process_group(*prefix, sys.executable, "-m", module, target, str(size), *options) as jobs:
        out, err = finish(jobs)
    return json.loads(out), err


def complaints(logs):
    # Dask logs each shuffle's start and end as warnings, over any protocol.
    routine = r" - INFO - | - WARNING - Shuffle \w+ (initialized by|deactivated due to)"
    return [line for line in logs.splitlines() if not re.search(routine, line)]


@functools.cache
def answers_over_tcp(size):
    return run_jobs("tcp", size)[0]


def test_the_example_sums_on_a_process_cluster_that_ends_in_silence():
    with process_group(sys.executable, "examples/dask_array.py") as example:
        out, err = finish(example)
    count = 4000**2
    assert out.startswith("scheduler at aioucx://127.0.0.1:")
    assert out.endswith(f": {count * (count - 1)}\n")
    assert err == ""


@pytest.mark.parametrize("protocol", ["aioucx", pytest.param("tcp", marks=slow)])
async def test_a_task_runs_though_its_client_left_while_the_scheduler_was_blocked(protocol):
    code = """if True:
        import sys
        from distributed import Client, fire_and_forget

        with Client(sys.argv[1]) as client:
            print("connected", flush=True)
            sys.stdin.readline()
            fire_and_forget(client.submit(len, bytes(5000), key="forgotten"))
    """
    async with (
        Scheduler(protocol=protocol, host="127.0.0.1", dashboard_address="127.0.0.1:0") as ours,
        Worker(ours.address, host="127.0.0.1", dashboard_address="127.0.0.1:0") as worker,
    ):
        command, pipe = [sys.executable, "-c", code, ours.address], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as client:
            await asyncio.to_thread(client.stdout.readline)
            _, logs = client.communicate(b"\n")  # which blocks this loop until the process is gone
        assert client.returncode == 0 and b"may be lost" not in logs
        await until(lambda: worker.state.executed_count == 1)


def test_importing_aioucx_loads_neither_numpy_nor_dask():
    code = "import aioucx, sys; print({'numpy', 'dask', 'distributed'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("path", [pytest.param(path, marks=slow) for path in ("loopback", "lossy")])
class TestOneMachine:
    def test_jobs_give_tcps_answers_and_the_cluster_ends_in_silence(self, path):
        with namespace(path) as prefix:
            answers, logs = run_jobs("aioucx", GIB, prefix=prefix)
        assert answers == answers_over_tcp(GIB)
        assert complaints(logs) == []

    def test_jobs_give_tcps_answers_when_a_worker_is_killed(self, path):
        with namespace(path) as prefix:
            answers, _ = run_jobs("aioucx", GIB, "kill", prefix=prefix)
        assert answers == answers_over_tcp(GIB)


@contextmanager
def three_machines(lossy):
    """Three namespaces joined pairwise by veth pairs at MTU 1500: command prefixes by address."""

    def shell(prefix, *commands):
        environment = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        subprocess.run([*prefix, "sh", "-ec", "\n".join(commands)], env=environment, check=True)

    with namespace("loopback") as outer, ExitStack() as stack:
        pids, prefixes = {}, {}
        for host in "10.77.0.1", "10.77.0.2", "10.77.0.3":
            holder = stack.enter_context(
                process_group(*outer, "unshare", "--net", "sh", "-c", "echo; exec sleep 900")
            )
            holder.stdout.readline()
            pids[host] = holder.pid
            prefixes[host] = [outer[0], f"--target={holder.pid}", *outer[2:]]
            shell(prefixes[host], "ip link set lo up")
            if lossy:
                shell(prefixes[host], *(line for line in SETUP["lossy"] if line.startswith("nft")))
        for a, b in combinations(pids, 2):
            shell(outer, f"ip link add to{b} netns {pids[a]} type veth peer to{a} netns {pids[b]}")
            for here, there in (a, b), (b, a):
                shell(
                    prefixes[here],
                    f"ip address add {here} peer {there} dev to{there}",
                    f"ip link set to{there} up mtu 1500" + (" gso_max_segs 1" if lossy else ""),
                )
        yield prefixes


@pytest.mark.parametrize(
    ("lossy", "options"),
    [
        pytest.param(False, [], id="clean", marks=slow),
        pytest.param(True, [], id="lossy", marks=slow),
        pytest.param(False, ["kill"], id="killed", marks=slow),
    ],
)
def test_the_dask_commands_make_a_cluster_of_three_machines(lossy, options, monkeypatch):
    monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())
    address = "aioucx://10.77.0.1:8786"
    commands = [["scheduler", "--protocol", "aioucx", "--no-dashboard"]]
    commands += [["worker", address, "--nthreads=1", "--memory-limit=0", "--no-dashboard"]] * 2
    with three_machines(lossy) as prefixes, ExitStack() as stack:
        servers = [
            stack.enter_context(
                process_group(*prefix, sys.executable, "-m", "dask", *command, "--host", host)
            )
            for (host, prefix), command in zip(prefixes.items(), commands, strict=True)
        ]
        answers, logs = run_jobs(address, GIB, *options, prefix=prefixes["10.77.0.1"])
        for server in reversed(servers):
            server.terminate()
            logs += finish(server)[1]
    assert answers == answers_over_tcp(GIB)
    if not options:
        assert complaints(logs) == []


@pytest.mark.slow
def test_a_wildcard_listener_gives_only_concrete_addresses():
    code = """if True:
        import asyncio
        from distributed.comm import connect, listen

        async def main():
            accepted = asyncio.Queue()
            async with listen("aioucx://:7", accepted.put, default_host="127.0.0.2") as listener:
                client = await connect(listener.contact_address)
                server = await accepted.get()
                print(listener.listen_address, client.peer_address, server.local_address)
                print(client.local_address, server.peer_address)

        asyncio.run(main())
    """
    with namespace("loopback") as prefix:
        out = subprocess.check_output([*prefix, sys.executable, "-c", code], text=True)
    hosts = ["0.0.0.0", "127.0.0.2", "127.0.0.2", "127.0.0.1", "127.0.0.1"]
    assert out.split() == [f"aioucx://{host}:7" for host in hosts]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["aioucx", "tcp"])
def test_a_worker_with_no_host_faces_its_scheduler_and_takes_both_families(protocol):
    code = f"""if True:
        import asyncio
        from distributed import Scheduler, Worker, rpc

        async def main():
            async with (
                Scheduler(protocol="{protocol}", host="127.0.0.1", dashboard_address=":0") as s,
                Worker(s.address, port=7) as worker,
            ):
                print(worker.listen_address, worker.address)
                for host in "127.0.0.1", "[::1]":
                    async with rpc(f"{protocol}://{{host}}:7") as remote:
                        print((await remote.identity())["type"])

        asyncio.run(main())
    """
    with namespace("loopback") as prefix:
        # A default route, by which the worker must not be advertised.
        route = "ip address add 10.77.0.1/32 dev lo && ip route add default dev lo src 10.77.0.1"
        subprocess.run([*prefix, "sh", "-c", f"PATH=$PATH:/usr/sbin:/sbin; {route}"], check=True)
        out = subprocess.check_output([*prefix, sys.executable, "-c", code], text=True)
    assert out.split() == [f"{protocol}://0.0.0.0:7", f"{protocol}://127.0.0.1:7", *["Worker"] * 2]


@pytest.mark.slow
def test_the_benchmark_times_every_job_over_both_protocols():
    arguments = ["--path", "ethernet", "--size", "8MiB", "--rounds", "2", "--json"]
    with process_group(sys.executable, "-m", "bench.dask_jobs", *arguments) as bench:
        results = json.loads(finish(bench)[0])["results"]
    assert [result["job"] for result in results] == ["transpose", "shuffle", "scatter-gather"]
    for result in results:
        assert {name: len(s) for name, s in result["seconds"].items()} == {"aioucx": 2, "tcp": 2}
