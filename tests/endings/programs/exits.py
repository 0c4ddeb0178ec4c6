"""`exits API WAY PORT COUNT SIZE` sends numbered messages, and ends in one of many ways."""

import asyncio
import atexit
import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time

from aioucx.engine.lifecycle import jobs
from tests.endings.apis import APIS, HOST, block, do, numbered

API, WAY, PORT, COUNT, SIZE = sys.argv[1:]
api, MESSAGES = APIS[API], numbered(int(COUNT), int(SIZE))
kept = []


@functools.cache
def loop():
    return asyncio.new_event_loop()


async def dial():
    kept.append(await do(api.connect(HOST, int(PORT))))
    return kept[-1]


async def send(endpoint, messages=MESSAGES):
    for message in messages:
        await do(endpoint.send(message))
    return endpoint


async def produce():
    return await send(await dial())


async def produce_and_flush():
    await do((await produce()).flush())


def run_and_leave_open(coroutine):
    """Under asyncio, on a loop that is then merely stopped."""
    return loop().run_until_complete(coroutine) if API == "asyncio" else api.run(coroutine)


async def close():
    await do((await produce()).close())


async def eof():
    await do((await produce()).send_eof())


async def leave_block():
    async with block(dial()) as endpoint:
        await send(endpoint)


async def exit_0_in_block():
    async with block(dial()) as endpoint:
        await send(endpoint)
        sys.exit(0)


async def exit_1_in_block():
    async with block(dial()) as endpoint:
        await send(endpoint)
        sys.exit(1)


async def raise_in_block():
    async with block(dial()) as endpoint:
        await send(endpoint)
        raise ValueError("a secret")


async def ctrl_c_in_block():
    async with block(dial()) as endpoint:
        await send(endpoint)
        signal.raise_signal(signal.SIGINT)
        await api.sleep(60)


async def sigterm_as_ctrl_c():
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    async with block(dial()) as endpoint:
        await send(endpoint)
        signal.raise_signal(signal.SIGTERM)
        await api.sleep(60)


async def sigterm_with_handler():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    async with block(dial()) as endpoint:
        await send(endpoint)
        signal.raise_signal(signal.SIGTERM)


async def unclosed():
    await produce()


async def raise_unclosed():
    await produce()
    raise ValueError("a secret")


async def drop():
    await produce()
    kept.clear()
    gc.collect()
    await api.sleep(0.05)


async def abort():
    await produce_and_flush()
    kept[0].abort("out of paper")


async def sigterm():
    await produce_and_flush()
    signal.raise_signal(signal.SIGTERM)


async def sigkill():
    await produce_and_flush()
    signal.raise_signal(signal.SIGKILL)


async def os_exit():
    await produce_and_flush()
    os._exit(0)


def stopped_loop():
    run_and_leave_open(produce())


def closed_loop():
    run_and_leave_open(produce())
    loop().close()


def daemon_loop():
    threading.Thread(target=loop().run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(produce(), loop()).result()


def child(method, target):
    process = multiprocessing.get_context(method).Process(target=target)
    process.start()
    process.join()
    sys.exit(process.exitcode)


def flush_and_leave_open():
    run_and_leave_open(produce_and_flush())
    os.kill(os.getppid(), signal.SIGUSR1)
    time.sleep(60)  # an idle child might exit by itself, before it is terminated


def pool_terminate():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(flush_and_leave_open)
        signal.sigwait([signal.SIGUSR1])


def after_main_thread(call):
    threading.Thread(target=lambda: (threading.main_thread().join(), call())).start()


def late_thread():
    endpoint = run_and_leave_open(send(run_and_leave_open(dial()), MESSAGES[:-5]))
    after_main_thread(lambda: run_and_leave_open(send(endpoint, MESSAGES[-5:])))


def late_hook():
    """Hooks run newest first, so this one comes after aioucx's. Nothing comes after it."""
    atexit.register(lambda: (run_and_leave_open(send(kept[0], MESSAGES[-5:])), os._exit(0)))
    run_and_leave_open(send(run_and_leave_open(dial()), MESSAGES[:-5]))


def late_close():
    atexit.register(lambda: run_and_leave_open(close_kept()))
    stopped_loop()


async def close_kept():
    await do(kept[0].close())


def first_use_in_hook():
    atexit.register(stopped_loop)


def first_use_in_thread():
    after_main_thread(stopped_loop)


def busy_daemon():
    async def chatter():
        endpoint = await produce()
        with contextlib.suppress(ConnectionError):
            while True:
                endpoint.try_send(b"more")
                has_begun.set()
                await api.sleep(0.001)

    has_begun = threading.Event()
    threading.Thread(target=run_and_leave_open, args=[chatter()], daemon=True).start()
    has_begun.wait()


def blocked_daemon():
    async def send_and_block():
        await produce()
        has_sent.set()
        time.sleep(60)

    has_sent = threading.Event()
    threading.Thread(target=run_and_leave_open, args=[send_and_block()], daemon=True).start()
    has_sent.wait()


async def when_told():
    """The test gives the grace, once it has cut the path."""
    endpoint = await dial()
    await do(endpoint.send(b"which needs the peer's first credit"))
    await do(endpoint.flush())
    print("connected", flush=True)
    jobs.GRACE = float(input())
    await send(endpoint)
    print("sent", flush=True)


async def ctrl_c_when_told():
    await when_told()
    raise KeyboardInterrupt


if __name__ == "__main__":
    way, _, method = WAY.partition(":")
    if method:
        child(method, globals()[way])
    elif asyncio.iscoroutine(result := globals()[way]()):
        api.run(result)
