"""`intruder API KIND PORT SEEDS`: finalisers or signal handlers call aioucx in heavy traffic.

For each seed it talks to an echo, while calls break in. In odd seeds, one of them ends it all.
"""

import gc
import random
import signal
import sys
from collections import Counter

import aioucx
from tests.endings.apis import APIS, HOST, block, do, payload

api, KIND, PORT, SEEDS = APIS[sys.argv[1]], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
ASIDE = 9  # the tag of the intruder's messages
seen = Counter()


class Garbage:
    def __init__(self, call):
        self.call, self.cycle = call, self

    def __del__(self):
        self.call()


class Raised(Exception):
    pass


class Intruder:
    def __init__(self, seed, endpoint, spare, listener):
        self.random = random.Random(seed)
        self.endpoint, self.sent = endpoint, []
        self.is_on, self.has_ended = True, False
        self.left = self.random.randrange(1, 40) if seed % 2 else -1
        self.calls = [self.try_send, self.try_send, self.probe, spare.abort, listener.close]
        self.endings = [endpoint.abort, endpoint.worker.abort]
        if api.name == "sync":
            self.calls += [spare.close, spare.irecv().cancel, listener.shutdown]
            self.endings += [endpoint.close, endpoint.worker.close]

    def arm(self):
        if KIND == "finaliser":
            gc.set_threshold(self.random.randrange(1, 12), 1000, 1000)
            Garbage(self.intrude)
        else:
            signal.signal(signal.SIGALRM, lambda *_: self.intrude())
            signal.setitimer(signal.ITIMER_REAL, self.random.uniform(20e-6, 400e-6))

    def intrude(self):
        if self.is_on:
            self.left -= 1
            if self.left:
                self.random.choice(self.calls)()
                self.arm()
            else:
                self.has_ended = True
                self.random.choice(self.endings)()

    def try_send(self):
        if self.endpoint.try_send(b"aside", ASIDE):
            self.sent.append(None)

    def probe(self):
        try:
            self.endpoint.probe()
        except RuntimeError as error:
            assert "has interrupted aioucx" in str(error)
            seen["refused"] += 1


async def exchange(endpoint, first):
    numbers = range(first, first + 8)  # only the last of them may be a rendezvous
    for number in numbers:
        await do(endpoint.send(payload(number)))
    for number in numbers:
        assert (await do(endpoint.recv(0))).data == payload(number)


async def play(seed):
    async with block(api.Worker()) as worker:
        endpoint, spare = [await do(worker.connect(HOST, PORT)) for _ in range(2)]
        intruder = Intruder(seed, endpoint, spare, worker.listen())
        intruder.arm()
        try:
            for first in range(0, 128, 8):
                await exchange(endpoint, first)
        except aioucx.EndpointClosedError:
            assert intruder.has_ended
            seen["ended"] += 1
        finally:
            intruder.is_on = False
        if not seed % 2:
            await do(endpoint.send(b"last", ASIDE))
            for _ in range(len(intruder.sent)):
                assert (await do(endpoint.recv())).data == b"aside"


async def play_raising(seed):
    """The program's own handler raises: the data is right, or a call says that it may not be."""

    def interrupt(*_):
        raise Raised

    signal.signal(signal.SIGALRM, interrupt)
    endpoint = await do(api.connect(HOST, PORT))
    echoes = []
    try:
        signal.setitimer(signal.ITIMER_REAL, random.Random(seed).uniform(20e-6, 2e-3))
        for number in range(60):
            await do(endpoint.send(payload(number)))
        await api.sleep(0.003)
    except (Raised, aioucx.PeerLostError):
        seen["raised"] += 1
    try:
        await do(endpoint.send_eof())
        while True:
            echoes.append((await do(endpoint.recv())).data)
    except aioucx.Error:
        assert echoes == [payload(number) for number in range(len(echoes))]
    endpoint.worker.abort()


for seed in range(SEEDS):
    api.run((play_raising if KIND == "raising" else play)(seed))
signal.signal(signal.SIGALRM, signal.SIG_IGN)
print(*sorted(seen))
