"""Echoes under `run_forever` until Ctrl-C, closes its worker, and begins again."""

import asyncio
import contextlib
import gc

import aioucx


async def echo(ep):
    async for message in ep:
        await ep.send(message.data, message.tag)


async def start():
    worker = aioucx.Worker()
    worker.listen(echo)
    return worker


def serve(announce, burn=lambda run: run()):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.set_exception_handler(lambda *_: None)  # asyncio's word of the interrupted task
        worker = loop.run_until_complete(start())
        loop.call_soon(announce, worker.port)
        with contextlib.suppress(KeyboardInterrupt):
            burn(loop.run_forever)
        loop.run_until_complete(worker.close())


if __name__ == "__main__":
    while True:
        serve(print)
        gc.collect()  # now, as Python ignores a Ctrl-C that lands in a finaliser
