"""Print the benchmark jobs' answers as JSON: `run_jobs PROTOCOL_OR_ADDRESS SIZE [kill]`."""

import asyncio
import json
import os
import signal
import sys

import dask
from distributed import Client

from bench.dask_jobs import JOBS, checksums, four_arrays, local_client, scatter_gather


def die_in_next_transfer(dask_worker):
    def arm(handler):
        async def serve_then_die(comm, **arguments):
            asyncio.get_running_loop().call_later(0.002, os.kill, os.getpid(), signal.SIGKILL)
            if handler is get_data:
                return await handler(comm, **arguments)
            return await handler(**arguments)

        return serve_then_die

    get_data = dask_worker.handlers["get_data"]
    dask_worker.harmless_handlers = dask_worker.handlers.copy()
    for name in "get_data", "shuffle_receive":
        dask_worker.handlers[name] = arm(dask_worker.handlers[name])


def spare(dask_worker):
    """Over any protocol, a broadcast never ends if a worker dies in it, so none may stay armed."""
    dask_worker.handlers.update(dask_worker.harmless_handlers)


def gather_of_two_copies(client, size):
    """Scattered data cannot be recomputed, so only a second copy survives a death."""
    futures = client.scatter(four_arrays(size), broadcast=True, hash=False)
    return lambda: client.gather(futures)


def run(client, job, size):
    client.wait_for_workers(2, timeout=60)
    return job(client, size)()


def run_killing_a_worker(client, job, size):
    for _ in range(5):  # a gather may happen to ask the victim for nothing
        client.wait_for_workers(2, timeout=60)
        work = (gather_of_two_copies if job is scatter_gather else job)(client, size)
        victim = min(client.nthreads())
        client.run(die_in_next_transfer, workers=[victim])
        answer = work()
        if victim not in client.nthreads():
            return answer
        if victim not in client.run(spare, workers=[victim], on_error="ignore"):
            return answer  # it is dead, and the scheduler had yet to notice
    raise AssertionError(f"no worker died during {job.__name__}")


if __name__ == "__main__":
    target, size, *kill = sys.argv[1:]
    # Or a cluster gives up a worker for good, if that is down again 15 s after a death.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    runner = run_killing_a_worker if kill else run
    with Client(target) if "://" in target else local_client(target) as client, client.as_current():
        answers = {name: checksums(runner(client, job, int(size))) for name, job in JOBS.items()}
    print(json.dumps(answers))
