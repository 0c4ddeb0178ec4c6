"""Messages whose size the receiver does not know."""

import asyncio

import numpy as np
from scene import Server, show, until


def describe(frame):
    return type(frame).__name__, frame.dtype.name, frame.shape, int(frame.sum())


async def main():
    a, b = await Server().pair()

    buffers = [b"abc", b"", np.arange(3.0), np.ones(300_000, "u1")]
    _, frames = await asyncio.gather(a.send_multi(buffers, tag="m"), b.recv_multi(tag="m"))
    print("recv_multi:", *map(describe, frames), sep="\n  ")
    print("a frame as floats:", frames[2].view("f8"), frames[2].flags.aligned)
    many = tuple(bytes([index]) for index in range(250))
    _, frames = await asyncio.gather(
        a.send_multi(many, tag=3, force_tag=True), b.recv_multi(tag=3, force_tag=True)
    )
    print("many frames:", len(frames), tuple(map(bytes, frames)) == many)
    await show("send_multi of one buffer", lambda: a.send_multi(b"abc"))

    await a.send_obj(b"object")
    await a.send_obj(np.arange(4, dtype="u1"), tag="array")
    print("an allocator:", repr(await b.recv_obj("array", lambda size: np.empty(size, "u1"))))
    print("recv_obj:", await b.recv_obj())

    for size in (3, 0, 8_000_000):
        await a.am_send(np.ones(size, "u1"))
        print("am_recv:", describe(await b.am_recv()))
    await b.am_send(b"back")
    print("and back:", bytes(await a.am_recv()))

    nothing = b.tag_probe(8, force_tag=True)
    print("nothing:", nothing.matched, bool(nothing))
    await show("its length", lambda: nothing.length)
    await a.send(b"probed", tag=8, force_tag=True)
    await until(lambda: b.tag_probe(8, force_tag=True))
    seen = b.tag_probe(8, force_tag=True)
    print("seen:", seen.matched, seen.sender_tag.value, seen.length, seen.handle)
    await show("receiving it", lambda: b.recv_with_handle(bytearray(6), seen))
    removed = b.tag_probe(8, force_tag=True, remove=True)
    print("removed:", type(removed.handle).__name__, b.tag_probe(8, force_tag=True).matched)
    await b.recv_with_handle(buffer := bytearray(removed.length), removed)
    print("by handle:", buffer)
    await show("twice", lambda: b.recv_with_handle(buffer, removed))


asyncio.run(main())
