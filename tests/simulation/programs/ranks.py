"""A group: its collectives give right results, and a rank that fails leaves none hanging."""

import asyncio
import re

import numpy as np

import aioucx

PORT = 29500
COLLECTIVES = "barrier", "broadcast", "gather", "allgather", "scatter", "alltoall", "allreduce"


async def check_collective(group, name, root, noise):
    """Run one, with values that depend on `noise`, and check the result."""
    rank, ranks = group.rank, range(group.size)
    if name == "barrier":
        await group.barrier()
    elif name == "broadcast":
        assert await group.broadcast([rank, noise], root) == [root, noise]
    elif name == "gather":
        expected = [[each, noise] for each in ranks] if rank == root else None
        assert await group.gather([rank, noise], root) == expected
    elif name == "allgather":
        assert await group.allgather([rank, noise]) == [[each, noise] for each in ranks]
    elif name == "scatter":
        given = [[rank, each, noise] for each in ranks]
        assert await group.scatter(given, root) == [root, rank, noise]
    elif name == "alltoall":
        got = await group.alltoall([[rank, each, noise] for each in ranks])
        assert got == [[each, rank, noise] for each in ranks]
    else:
        items = np.frombuffer(noise, np.uint8).astype(np.int64)
        assert (await group.allreduce(items + rank) == items * len(ranks) + sum(ranks)).all()


class Ranks:
    ACTIONS = {"wait": 3, "crash_rank": 0.4, "cancel_rank": 0.3}  # noqa: RUF012

    def __init__(self, story):
        self.story, self.random = story, story.random
        self._hosts = [story.new_host() for _ in range(self.random.choice((2, 3, 3, 4)))]
        self._steps = [
            (name, self.random.randrange(len(self._hosts)), story.noise()[:20_000])
            for name in self.random.choices(COLLECTIVES, k=3)
        ]
        self._victims = set()
        self._tasks = []

    def start(self):
        for rank, host in enumerate(self._hosts):
            self._tasks.append(self.story.spawn(host, self._run(rank)))

    async def finish(self):
        await self.story.join(self._tasks)

    def do_wait(self):
        pass

    def do_crash_rank(self):
        self._victims.add(rank := self.random.randrange(len(self._hosts)))
        self.story.crash(self._hosts[rank])

    def do_cancel_rank(self):
        self._victims.add(rank := self.random.randrange(len(self._hosts)))
        self._tasks[rank].cancel()

    async def _run(self, rank):
        story, has_joined = self.story, False
        await asyncio.sleep(story.pause())
        place = {"rank": rank, "size": len(self._hosts), "address": (self._hosts[0], PORT)}
        try:
            async with await aioucx.join(**place, config=story.config(), timeout=15) as group:
                has_joined = True
                for step in self._steps:
                    await check_collective(group, *step)
                    story.note("collective", rank, step[0])
                    await asyncio.sleep(story.pause())
        except OSError as error:
            story.note("rank raised", rank, str(error))
            assert self._victims or story.is_rough, f"rank {rank} raised {error!r} for no reason"
            if has_joined and not story.is_cut_for_long and rank not in self._victims:
                named = re.search(r"rank (\d+)", str(error))
                assert isinstance(error, aioucx.PeerLostError), repr(error)
                assert named and int(named[1]) in self._victims, f"{error} blames the wrong rank"
