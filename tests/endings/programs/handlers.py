"""`handlers API` checks who handles Ctrl-C, before, while and after a worker is open."""

import asyncio
import signal
import sys

from aioucx import sync
from tests.endings.apis import APIS, block

api = APIS[sys.argv[1]]


def current():
    return signal.getsignal(signal.SIGINT)


async def open_and_close():
    before = current()
    async with block(api.Worker()):
        during = current()
    assert current() is before
    return during is not before


async def wait_for_ctrl_c():
    try:
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        print("cancelled")
        raise


def run_until_ctrl_c(coroutine):
    try:
        asyncio.run(coroutine)
    except KeyboardInterrupt:
        print("interrupted")


async def with_own_worker():
    async with block(api.Worker()):
        await wait_for_ctrl_c()


async def after_closing(worker):
    worker.close()
    await wait_for_ctrl_c()


assert current() is signal.default_int_handler
assert api.run(open_and_close())
run_until_ctrl_c(with_own_worker())
assert current() is signal.default_int_handler
with sync.Worker():
    run_until_ctrl_c(wait_for_ctrl_c())
assert current() is signal.default_int_handler
run_until_ctrl_c(after_closing(sync.Worker()))
for own in signal.SIG_IGN, signal.SIG_DFL, print:
    signal.signal(signal.SIGINT, own)
    assert not api.run(open_and_close())
