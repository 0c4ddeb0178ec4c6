"""A work queue that counts primes on four processes: one is slow, one dies and one stalls.

A worker gets its next job when it has answered the last, so a slow one gets fewer. `send` alone
would not do that: it returns long before the worker takes the job.
"""

import asyncio
import contextlib
import math
import os
import sys
import time
from collections import Counter

import aioucx

LIMIT = 100_000
STEP = 2_000
JOB_TIMEOUT = 1.5  # seconds before a job is offered to another worker
CONFIG = aioucx.Config(keepalive="100ms")  # a dead process is noticed within two of these


def count_primes(start, stop):
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in range(max(start, 2), stop))


async def work(name, port):
    async with await aioucx.connect("127.0.0.1", port, config=CONFIG) as endpoint:
        await endpoint.send_obj(name)
        with contextlib.suppress(aioucx.EndpointClosedError):  # another answered this job first
            async for job in endpoint:
                if name == "slow":
                    time.sleep(0.2)
                if name == "doomed":
                    os._exit(1)
                if name == "stalled":
                    await endpoint.wait_closed()
                await endpoint.send_obj(count_primes(*job.obj()))


async def supervise(endpoint, name, jobs, answers):
    """Feed one worker. A job that it fails to answer goes back on the queue."""
    while True:
        job = await jobs.get()
        try:
            await endpoint.send_obj(job)
            try:
                async with asyncio.timeout(JOB_TIMEOUT):
                    count = await endpoint.recv_obj()
            except TimeoutError:
                print(f"{name} is late: its job is offered again")
                jobs.put_nowait(job)
                count = await endpoint.recv_obj()  # the cancelled receive lost nothing
        except aioucx.PeerLostError:
            print(f"{name} died: its job is offered again")
            jobs.put_nowait(job)
            return
        answers.put_nowait((name, job, count))


async def coordinate(names):
    jobs, answers, counts, done_by = asyncio.Queue(), asyncio.Queue(), {}, Counter()
    for start in range(0, LIMIT, STEP):
        jobs.put_nowait((start, start + STEP))
    total = jobs.qsize()

    async with await aioucx.listen(config=CONFIG) as listener:
        processes = [
            await asyncio.create_subprocess_exec(sys.executable, __file__, name, str(listener.port))
            for name in names
        ]
        endpoints = [await listener.accept() for _ in names]
        workers = {await endpoint.recv_obj(): endpoint for endpoint in endpoints}
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(supervise(endpoint, name, jobs, answers))
                for name, endpoint in workers.items()
            ]
            while len(counts) < total:
                name, job, count = await answers.get()
                counts[job] = count  # a job that was answered twice counts once
                done_by[name] += 1
            for task in tasks:
                task.cancel()
    for process in processes:
        await process.wait()
    for name in names:
        print(f"{name} did {done_by[name]} jobs")
    print(f"{sum(counts.values())} primes below {LIMIT}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        asyncio.run(work(sys.argv[1], int(sys.argv[2])))
    else:
        asyncio.run(coordinate(["steady", "slow", "doomed", "stalled"]))
