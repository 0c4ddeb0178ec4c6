"""One end of a connection to another version. It dials `port`, or listens and says where."""

import asyncio

from operations import OPERATIONS, SIZES, payload
from serving import serve

import aioucx

HOST = "127.0.0.1"
PATIENCE = 30  # seconds
SHARD = 400_000  # bytes; Dask cuts a larger array into frames of this size


async def run_operation(port, name, leads, settings):
    async with aioucx.Worker(config=aioucx.Config(**settings)) as worker:
        if port:
            endpoint = await worker.connect(HOST, port)
        else:
            listener = worker.listen()
            announce(listener.port)
            endpoint = await listener.accept()
        await OPERATIONS[name](worker, endpoint, leads)


async def run_dask(port):
    import dask
    import numpy as np
    from distributed.comm import connect, listen
    from distributed.protocol import to_serialize

    dask.config.set({"distributed.comm.shard": SHARD})
    sizes = [*SIZES, 2 * SHARD + 1]
    arrays = [np.frombuffer(payload(size), np.uint8) for size in sizes]
    message = {"op": "arrays", "arrays": list(map(to_serialize, arrays))}

    async def check(comm):
        got = await comm.read()
        assert got["op"] == "arrays"
        assert [array.tobytes() for array in got["arrays"]] == list(map(payload, sizes))

    async def exchange(comm):
        await asyncio.gather(comm.write(message), check(comm))
        await comm.close()

    if port:
        await exchange(await connect(f"aioucx://{HOST}:{port}"))
    else:
        accepted = asyncio.Queue()
        async with listen(f"aioucx://{HOST}:0", accepted.put) as listener:
            announce(listener.contact_address.rpartition(":")[2])
            await exchange(await accepted.get())


async def run_ucxx(port):
    from aioucx.integrations import ucxx

    messages = list(map(payload, SIZES[1:]))

    async def send(ep):
        for data in messages:
            await ep.send(data, tag="plain")
            await ep.send_obj(data, tag=7)
            await ep.am_send(data)
        await ep.send_multi(messages)

    async def check(ep):
        for data in messages:
            await ep.recv(buffer := bytearray(len(data)), tag="plain")
            assert buffer == bytes(await ep.recv_obj(tag=7)) == bytes(await ep.am_recv()) == data
        assert list(map(bytes, await ep.recv_multi())) == messages

    if port:
        ep = await ucxx.create_endpoint(HOST, port)
    else:
        accepted = asyncio.Queue()
        listener = ucxx.create_listener(accepted.put_nowait)
        announce(listener.port)
        ep = await accepted.get()
        listener.close()
    await asyncio.gather(send(ep), check(ep))
    await ep.close()


def announce(port):
    print("listening on", port, flush=True)


def run(kind, *arguments):
    scene = {"operation": run_operation, "dask": run_dask, "ucxx": run_ucxx}[kind]
    asyncio.run(asyncio.wait_for(scene(*arguments), PATIENCE))


if __name__ == "__main__":
    serve(run)
