"""Replay an ACK from before a reset, at the moment when believing it would lose a message.

A reset starts the sequence numbers again, so the old ACK seems to acknowledge the new message. The
sender drops it because its epoch is old.
"""

import asyncio
import contextlib

import aioucx
from aioucx.testing import Direction, Relay


def show(moment: str, ep: aioucx.Endpoint) -> None:
    stats = ep.stats()
    print(f"{moment}: stale_epoch_drops={stats.stale_epoch_drops} retransmits={stats.retransmits}")


async def main() -> None:
    async with (
        await aioucx.listen() as listener,
        Relay("127.0.0.1", listener.port) as relay,
        await aioucx.connect(relay.host, relay.port) as client,
    ):
        server = await listener.accept()
        with relay.record() as recording:
            await client.send(b"old")
            await client.flush()
        old_ack = [each for each in recording if each.direction == Direction.TO_CLIENT][-1]

        await client.reset()
        with contextlib.suppress(aioucx.EndpointResetError):
            await server.recv()  # the server is told once, and "old" is gone
        show("after the reset", client)

        relay.partition()  # the new message is lost...
        await client.send(b"new")
        relay.replay(old_ack)  # ...and the old ACK claims that it arrived
        await asyncio.sleep(0.05)
        show("after the old ACK", client)

        relay.heal()
        message = await server.recv()
        show(f"after {message.data.decode()!r} arrived", client)


asyncio.run(main())
