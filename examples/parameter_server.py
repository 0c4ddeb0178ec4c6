"""A parameter server and four computing processes, whose exchanges overlap their computation.

Each trainer fits a linear model to data of its own. While it computes one gradient, the one before
travels to the server and new weights come back. The trainers have no event loop; the server has.
"""

import asyncio
import os
import sys

import numpy as np

import aioucx
from aioucx import sync

TRAINERS = 4
STEPS = 12
RATE = 0.06
SHAPE = 256, 256
TRUTH = np.random.default_rng(0).normal(size=SHAPE)


def train(number, port):
    inputs = np.random.default_rng(number).normal(size=(2048, SHAPE[0]))
    outputs = inputs @ TRUTH

    def gradient_at(weights):
        return inputs.T @ (inputs @ weights - outputs) / len(inputs)

    with sync.connect("127.0.0.1", port) as server:
        weights = server.recv_obj()
        gradient, hidden = gradient_at(weights), 0
        for _ in range(STEPS):
            sending, reply = server.isend(gradient), server.irecv()
            gradient = gradient_at(weights)  # a new array: the old one is still being sent
            hidden += reply.done()
            sending.result()
            weights = reply.result().obj()
    print(f"trainer {number}: {hidden} of {STEPS} exchanges were over before its computation")


async def serve():
    weights = np.zeros(SHAPE)

    async def answer(trainer):
        nonlocal weights
        await trainer.send_obj(weights)
        async for message in trainer:
            # Not `-=`: another trainer's handler may still be sending the old array.
            weights = weights - RATE * np.frombuffer(message.data).reshape(SHAPE)
            await trainer.send_obj(weights)

    async with await aioucx.listen(answer) as listener:
        command = sys.executable, __file__, str(listener.port)
        env = os.environ | {"OMP_NUM_THREADS": "1"}  # or each takes every core for NumPy
        trainers = [
            await asyncio.create_subprocess_exec(*command, str(number), env=env)
            for number in range(1, TRAINERS + 1)
        ]
        for trainer in trainers:
            await trainer.wait()
    print(f"the weights are off by {np.linalg.norm(weights - TRUTH) / np.linalg.norm(TRUTH):.1%}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(number=int(sys.argv[2]), port=int(sys.argv[1]))
    else:
        asyncio.run(serve())
