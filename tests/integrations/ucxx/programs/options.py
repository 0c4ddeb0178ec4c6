"""init, reset, the options, and the functions that describe the library."""

import asyncio
import os

from scene import Server, show

import aioucx.integrations.ucxx as ucxx


def option(name):
    return ucxx.get_config()[name]


async def completes_unmatched(size):
    a, b = await Server().pair()
    send = asyncio.create_task(a.send(bytes(size)))
    await asyncio.wait([send], timeout=0.3)
    completed = send.done()
    await asyncio.gather(send, b.recv(bytearray(size)))
    await a.close()
    await b.close()
    return completed


async def main():
    os.environ["UCX_RNDV_PERF_DIFF"] = "20"
    print("before init:", float(option("RNDV_PERF_DIFF")), option("NET_DEVICES"))
    for precedence in (False, True):
        ucxx.init({"RNDV_PERF_DIFF": "5"}, env_takes_precedence=precedence)
        print("env_takes_precedence", precedence, float(option("RNDV_PERF_DIFF")))
        await show("a second init", ucxx.init)
        ucxx.reset()
    await show("a bad value", lambda: ucxx.init({"RNDV_THRESH": "plenty"}))
    await show("a bad mode", lambda: ucxx.init(progress_mode="eager"))

    ucxx.init({"RNDV_THRESH": "2k", "TLS": "tcp"}, progress_mode="thread", connect_timeout=5)
    print("TLS:", option("TLS"))
    print("eager, then rendezvous:", [await completes_unmatched(size) for size in (1000, 4000)])

    ucxx.continuous_ucx_progress()
    print("progress:", ucxx.progress())
    print("versions:", ucxx.get_ucx_version() >= (1, 19, 0), type(ucxx.__version__).__name__)
    print("as text:", ucxx.__ucx_version__ == ".".join(map(str, ucxx.get_ucx_version())))
    print("modules:", ucxx.core.init is ucxx.init, ucxx.utils.get_address is ucxx.get_address)
    print("transports:", len(ucxx.get_active_transports()))
    print("info:", "#" in ucxx.get_ucp_context_info(), "#" in ucxx.get_ucp_worker_info())
    print("loopback:", ucxx.get_address("lo"))
    os.environ["UCXPY_IFNAME"] = "lo"
    print("UCXPY_IFNAME:", ucxx.get_address())
    await show("no such interface", lambda: ucxx.get_address("nowhere0"))
    ucxx.stop_notifier_thread()

    listener = ucxx.create_listener(print)
    await show("reset with a listener", ucxx.reset)
    listener.close()


print("info outside a loop:", "#" in ucxx.get_ucp_worker_info())
ucxx.reset()
asyncio.run(main())
