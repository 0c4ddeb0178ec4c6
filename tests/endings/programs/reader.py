"""`reader MODE PORT COUNT` is busy, catches Ctrl-C that many times, and checks what it has read."""

import asyncio
import contextlib
import sys

import aioucx
from aioucx import sync
from tests.endings.apis import HOST, payload

MODE, PORT, COUNT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
messages, records, sent = [], [], []


def work_blocking(endpoint):
    print("ready", flush=True)
    while True:
        if len(messages) == len(records):
            messages.append(endpoint.recv())
        records.append(endpoint.stream_recv(len(payload(len(records))), exact=True))
        sent.append(endpoint.send(payload(len(sent))))


async def work(endpoint):
    print("ready", flush=True)
    while True:
        if len(messages) == len(records):
            messages.append(await endpoint.recv())
        records.append(await endpoint.stream_recv(len(payload(len(records))), exact=True))
        sent.append(await endpoint.send(payload(len(sent))))


if MODE == "sync":
    with sync.connect(HOST, PORT) as endpoint:
        for _ in range(COUNT):
            with contextlib.suppress(KeyboardInterrupt):
                work_blocking(endpoint)
elif MODE == "runner":
    with asyncio.Runner() as runner:
        endpoint = runner.run(aioucx.connect(HOST, PORT))
        for _ in range(COUNT):
            with contextlib.suppress(KeyboardInterrupt):
                runner.run(work(endpoint))
        runner.get_loop().run_until_complete(endpoint.close())
else:
    loop = asyncio.new_event_loop()
    endpoint = loop.run_until_complete(aioucx.connect(HOST, PORT))
    for _ in range(COUNT):
        task = loop.create_task(work(endpoint))
        with contextlib.suppress(KeyboardInterrupt):
            loop.run_until_complete(task)
        task.cancel()
        loop.run_until_complete(asyncio.gather(task, return_exceptions=True))
    loop.run_until_complete(endpoint.close())

assert all(each.data == payload(number) for number, each in enumerate(messages))
assert all(each == payload(number) for number, each in enumerate(records))
print(len(sent))
