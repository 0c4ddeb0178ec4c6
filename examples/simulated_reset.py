"""Replay an ACK from before a reset, in simulation, so that every run prints the same times.

A reset starts the sequence numbers again, so the old ACK seems to acknowledge the new message. The
sender drops it because its epoch is old, and sends the message again when the network heals.
"""

import asyncio
import contextlib

import aioucx
from aioucx.testing import Simulation, simulate

SERVER = "10.0.0.1"


async def program(net: Simulation) -> None:
    loop = asyncio.get_running_loop()
    began = loop.time()

    def show(moment: str) -> None:
        drops = client.stats().stale_epoch_drops
        print(f"{loop.time() - began:7.3f} s  {moment}: stale_epoch_drops={drops}")

    with net.host(SERVER):
        listener = await aioucx.listen(None, SERVER, 9000)
    async with listener, await aioucx.connect(SERVER, 9000) as client:
        server = await listener.accept()
        with net.record() as recording:
            await client.send(b"old")
            await client.flush()
        old_ack = [packet for packet in recording if packet.host == SERVER][-1]

        await client.reset()
        with contextlib.suppress(aioucx.EndpointResetError):
            await server.recv()  # the server is told once, and "old" is gone
        show("after the reset")

        net.partition(SERVER)  # the new message is lost...
        await client.send(b"new")
        net.replay(old_ack)  # ...and the old ACK claims that it arrived
        await asyncio.sleep(60)
        show("after the old ACK")

        net.heal()
        message = await server.recv()
        show(f"after {message.data.decode()!r} arrived")


simulate(program, delay="20ms")
