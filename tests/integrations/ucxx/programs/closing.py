"""The ways in which an endpoint ends, and what its peer sees."""

import asyncio

from scene import Server, show, text, until


async def end(server, how):
    print(how)
    a, b = await server.pair()
    calls = []
    a.set_close_callback(lambda: calls.append("a"))
    b.set_close_callback(lambda *args, **kwargs: calls.append(f"b {args} {kwargs}"), (1,), {"k": 2})
    waiting = asyncio.gather(
        b.recv(bytearray(1), tag=1),
        b.recv(bytearray(1), tag=1, force_tag=True),
        b.am_recv(),
        return_exceptions=True,
    )
    await a.send(b"last words")
    await asyncio.gather(b.send(b"the receives are posted"), text(a), until(b.tag_probe))
    print("  before:", a.closed, a.alive, a.uid != b.uid)
    if how == "close":
        await a.close()
    elif how == "abort":
        a.abort()
    else:
        del a
    print("  waiting receives:", [type(error).__name__ for error in await waiting])
    await until(lambda: len(calls) == 2)
    print("  callbacks:", sorted(calls))
    print("  the peer:", b.closed, b.alive)
    await show("  unread", lambda: text(b))
    await show("  recv", lambda: text(b))
    await show("  am_recv", b.am_recv)
    await show("  send", lambda: b.send(b"late"))
    await show("  set_close_callback", lambda: b.set_close_callback(print))
    await show("  close", b.close)
    await show("  close again", b.close)


async def main():
    server = Server()
    for how in ("close", "abort", "drop"):
        await end(server, how)

    a, b = await server.pair()
    waiting = asyncio.create_task(text(a))
    await b.send(b"other", tag=1)
    await text(a, tag=1)
    await a.close()
    await show("a receive that close interrupts", lambda: waiting)

    a, b = await server.pair()
    for word in (b"1", b"2", b"3"):
        await a.send(word)
    await text(b)
    await show("a count in the past", lambda: b.close_after_n_recv(0, count_from_ep_creation=True))
    b.close_after_n_recv(2)
    await show("a second count", lambda: b.close_after_n_recv(5))
    print("close_after_n_recv:", await text(b), b.closed, await text(b), b.closed)

    a, b = await server.pair()
    await a.send_obj(b"two messages")
    b.close_after_n_recv(2, count_from_ep_creation=True)
    print("recv_obj counts twice:", await b.recv_obj(), b.closed)
    a.close_after_n_recv(0)
    print("a count of none:", a.closed)


asyncio.run(main())
