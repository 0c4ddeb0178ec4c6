"""send and recv move any contiguous buffer."""

import array
import asyncio

import numpy as np
from scene import Server, show, text


async def main():
    a, b = await Server().pair()
    print("send and recv give:", await a.send(b"abc"), await b.recv(buffer := bytearray(b".....")))
    print("a short message fills the start:", buffer)

    for size in (0, 1, 8191, 8192, 65_537, 5_000_000):
        sent = (np.arange(size) % 251).astype("u1")
        received = np.empty_like(sent)
        await asyncio.gather(a.send(sent), b.recv(received))
        print(size, "bytes sum to", received.sum(), np.array_equal(sent, received))

    for sent in (array.array("i", [1, 2]), memoryview(b"xyz")[1:], np.array([1.5], ">f4")):
        await b.send(sent)
        await a.recv(received := bytearray(memoryview(sent).nbytes))
        print(type(sent).__name__, "arrives as", received.hex())

    matrix = np.arange(6.0).reshape(2, 3)
    for sent, order in ((matrix, "C"), (np.asfortranarray(matrix), "F"), (matrix, "F")):
        await a.send(sent)
        await b.recv(received := np.empty((2, 3), order=order))
        print("matrix, in memory order:", received.tolist())

    await a.send(b"too long")
    await show("a short buffer", lambda: b.recv(bytearray(2)))
    await a.send(b"next")
    print("and then:", await text(b))
    await show("a string", lambda: a.send("abc"))


asyncio.run(main())
