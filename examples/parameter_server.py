"""A parameter server and its trainers, whose exchanges overlap their computation.

    aioucx run -n 5 examples/parameter_server.py

Rank 0 keeps the weights of a linear model. Each other rank fits them to data of its own. While it
computes a gradient, it sends the previous one to the server and receives new weights.
"""

import numpy as np

from aioucx import sync

SERVER = 0
STEPS = 12
RATE = 0.24
SHAPE = 256, 256
TRUTH = np.random.default_rng(0).normal(size=SHAPE)


def serve(group, weights):
    trainers = group.size - 1
    for _ in range(STEPS * trainers):
        rank, message = group.recv()  # which raises, with its rank, if a trainer dies
        weights -= RATE / trainers * np.frombuffer(message.data).reshape(SHAPE)
        group[rank].send_obj(weights)
    return f"the weights are off by {np.linalg.norm(weights - TRUTH) / np.linalg.norm(TRUTH):.1%}"


def train(group, weights):
    inputs = np.random.default_rng(group.rank).normal(size=(2048, SHAPE[0]))
    outputs = inputs @ TRUTH

    def gradient_at(weights):
        return inputs.T @ (inputs @ weights - outputs) / len(inputs)

    server, gradient, hidden = group[SERVER], gradient_at(weights), 0
    for _ in range(STEPS):
        sending, reply = server.isend(gradient), server.irecv()
        gradient = gradient_at(weights)  # a new array: the old one is still being sent
        hidden += reply.done()
        sending.result()
        weights = reply.result().obj()
    return f"trainer {group.rank}: {hidden} of {STEPS} exchanges were over before its computation"


with sync.join() as group:
    weights = group.broadcast(np.zeros(SHAPE), root=SERVER)
    report = (serve if group.rank == SERVER else train)(group, weights)
    if reports := group.gather(report, root=SERVER):
        print(*reversed(reports), sep="\n")
