"""Tags belong to a connection, unless forced."""

import asyncio

from scene import Server, show, text, until

import aioucx.integrations.ucxx as ucxx


async def main():
    first, second = Server(), Server()
    a, b = await first.pair()
    c, d = await second.pair()

    tags = [None, 0, 7, -3, 2**70, "word", b"bytes", ("step", 2), 2.5, ucxx.types.Tag(9)]
    for index, tag in enumerate(tags):
        await a.send(f"message {index}".encode(), tag=tag)
    print("by tag, backwards:", [await text(b, tag=tag) for tag in reversed(tags)])
    for word in (b"one", b"two", b"three"):
        await a.send(word, tag=1.0)
    print("equal tags, in order:", [await text(b, tag=tag) for tag in (1, True, 1.0)])

    await a.send(b"from a", tag=5)
    await until(lambda: b.tag_probe(5))
    print("None is no wildcard:", b.tag_probe().matched)
    print("other endpoints see it:", [ep.tag_probe(5).matched for ep in (a, c, d)])
    print("a forced receive sees it:", b.tag_probe(5, force_tag=True).matched)

    await a.send(b"across listeners", tag=6, force_tag=True)
    print("forced:", await text(d, tag=6, force_tag=True))
    await c.send(b"top", tag=ucxx.types.Tag(2**64 - 1), force_tag=True)
    await ucxx.recv(buffer := bytearray(3), ucxx.types.TagMaskFull.value)
    print("on the worker:", buffer, ucxx.types.TagMask(0xF0).value)
    await a.send(b"mine", force_tag=True)
    print("forcing None changes nothing:", await text(b))

    await show("an unhashable tag", lambda: a.send(b"", tag=[1]))
    for tag in ("word", -1, 2**64):
        await show(f"forcing {tag}", lambda tag=tag: a.send(b"", tag=tag, force_tag=True))


asyncio.run(main())
