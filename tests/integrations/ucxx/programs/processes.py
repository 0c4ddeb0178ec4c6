"""Two processes: by worker address, by listener, and when one is killed."""

import asyncio
import sys

from scene import Server, show, text

import aioucx.integrations.ucxx as ucxx


async def child(address, port):
    to_worker = await ucxx.create_endpoint_from_worker_address(address)
    own = ucxx.get_worker_address()
    await to_worker.send(own.length.to_bytes(4), tag=1, force_tag=True)
    await to_worker.send(own, tag=2, force_tag=True)
    await ucxx.recv(word := bytearray(5), tag=3)

    endpoint = await ucxx.create_endpoint("127.0.0.1", port)
    await endpoint.send(word.upper(), tag=4)
    await asyncio.Event().wait()


async def parent():
    server = Server()
    address = ucxx.get_worker_address()
    print("an address is a buffer:", address.tobytes() == bytes(address) == memoryview(address))
    process = await asyncio.create_subprocess_exec(
        sys.executable, __file__, bytes(address).hex(), str(server.listener.port)
    )
    try:
        await ucxx.recv(length := bytearray(4), tag=1)
        await ucxx.recv(packed := bytearray(int.from_bytes(length)), tag=2)
        back = await ucxx.create_endpoint_from_worker_address(
            ucxx.get_ucx_address_from_buffer(packed)
        )
        await show("an unforced tag", lambda: back.send(b"hello"))
        await back.send(b"hello", tag=3, force_tag=True)

        endpoint = await server.accepted.get()
        waiting = asyncio.create_task(text(endpoint))
        print("the child says:", await text(endpoint, tag=4))
        await back.close()  # the child may not have acknowledged "hello" yet
    finally:
        process.kill()
        await process.wait()
    await show("waiting on the killed child", lambda: waiting)
    await show("sending to it", lambda: endpoint.send(b"anyone?"))


if len(sys.argv) > 1:
    asyncio.run(
        child(ucxx.get_ucx_address_from_buffer(bytes.fromhex(sys.argv[1])), int(sys.argv[2]))
    )
else:
    asyncio.run(parent())
