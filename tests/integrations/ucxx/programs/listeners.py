"""Listeners, and the lifetimes of the endpoints that they make."""

import asyncio

from scene import show, text, until

import aioucx.integrations.ucxx as ucxx


async def echo(endpoint):
    await endpoint.send((await text(endpoint)).upper().encode())
    await text(endpoint)


async def fail(endpoint):
    await text(endpoint)
    raise KeyError("a bug in the handler")


async def main():
    listener = ucxx.create_listener(echo)
    print("new:", listener.closed, listener.active_clients, listener.port > 0)
    print("ip:", listener.ip in ("0.0.0.0", "127.0.0.1"))
    await show("the same port", lambda: ucxx.create_listener(echo, listener.port))

    clients = [await ucxx.create_endpoint("127.0.0.1", listener.port) for _ in range(3)]
    for client, word in zip(clients, (b"a", b"b", b"c"), strict=True):
        await client.send(word)
    print("echoes:", [await text(client) for client in clients], listener.active_clients)
    await clients[0].send(b"bye")
    await until(lambda: clients[0].closed and listener.active_clients == 2)
    print("a handler that returns closes its endpoint:", [client.closed for client in clients])
    listener.close()
    print("closed:", listener.closed, [client.closed for client in clients])
    for client in clients[1:]:
        await client.send(b"bye")
    await until(lambda: listener.active_clients == 0)

    failing = ucxx.create_listener(fail, endpoint_error_handling=True, connect_timeout=5)
    for _ in range(2):
        client = await ucxx.create_endpoint("localhost", failing.port, connect_timeout=5)
        await client.send(b"go")
        await until(lambda client=client: client.closed)
        print("a handler that raises closes its endpoint, and the listener goes on")

    unused = ucxx.create_listener(echo)
    port = unused.port
    unused.close()
    unused = ucxx.create_listener(echo, port)
    print("a closed listener's port is free:", unused.port == port)
    del unused
    try:
        await ucxx.create_endpoint("127.0.0.1", port, connect_timeout=1)
    except (ucxx.exceptions.UCXError, TimeoutError):  # in real ucxx, a race decides which
        print("a dropped listener takes no connection")


asyncio.run(main())
