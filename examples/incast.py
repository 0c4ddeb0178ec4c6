"""Four processes send 20 MB at full speed to a slow reader with a budget of 1 MiB."""

import asyncio
import sys

import aioucx

SENDERS = 4
MESSAGES = 1000


async def send(number, port):
    async with await aioucx.connect("127.0.0.1", port) as endpoint:
        for _ in range(MESSAGES):
            await endpoint.send(bytes(5000), tag=number)  # waits while its share is full


async def collect():
    counts = [0] * SENDERS
    async with aioucx.Worker(config=aioucx.Config(recv_budget="1 MiB")) as worker:
        worker.listen(auto_accept=True)
        processes = [
            await asyncio.create_subprocess_exec(sys.executable, __file__, f"{n}", f"{worker.port}")
            for n in range(SENDERS)
        ]
        async for message in worker.messages(peers=SENDERS):  # until all have closed
            counts[message.tag] += 1
            if counts[message.tag] % 100 == 0:
                await asyncio.sleep(0.005)  # stands for real work
        stats = worker.stats()
    for process in processes:
        await process.wait()
    print(f"messages by sender: {counts}")
    print(f"most unread bytes: {stats.unexpected_peak}")
    print(f"RNR NAKs: {stats.rnr_naks}, kernel drops: {stats.socket_drops}")


if __name__ == "__main__":
    asyncio.run(send(*map(int, sys.argv[1:])) if len(sys.argv) > 1 else collect())
