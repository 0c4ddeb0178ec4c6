"""A FastAPI application that calls a back end by RPC, and stops without failing a request.

Needs `fastapi`, `uvicorn` and `httpx`. To serve: `BACKEND_PORT=9000 uvicorn rpc_fastapi:app`.
Run as a script, it starts a back end and uvicorn, and sends SIGTERM in the middle of a request.
"""

import asyncio
import contextlib
import os
import socket
import sys
from pathlib import Path

import httpx
from fastapi import FastAPI, HTTPException, Request

from aioucx import rpc

HOST = "127.0.0.1"
DEADLINE = 5  # seconds for a call, with any wait for the back end to come up


@contextlib.asynccontextmanager
async def lifespan(app):
    # One client serves all requests. Uvicorn finishes those before it leaves this block.
    async with rpc.Client(HOST, int(os.environ["BACKEND_PORT"])) as backend:
        yield {"backend": backend}


app = FastAPI(lifespan=lifespan)


@app.get("/price/{item}")
async def get_price(item: str, request: Request):
    try:
        async with asyncio.timeout(DEADLINE):
            price = await request.state.backend.call("price", item)
    except TimeoutError:
        raise HTTPException(504, "the back end did not answer in time") from None
    except ConnectionError:  # the next call connects again
        raise HTTPException(503, "the back end was lost") from None
    if price is None:
        raise HTTPException(404, f"there is no {item}")
    return {"item": item, "price": price}


async def demonstrate():
    async def price(item):
        if item == "coffee":
            web.terminate()
            await asyncio.sleep(0.3)  # uvicorn is stopping by the time that this answers
        return {"tea": 2.5, "coffee": 3.0}.get(item)

    async with await rpc.serve({"price": price}, HOST, 0) as backend:
        with socket.create_server((HOST, 0)) as listening:
            url = f"http://{HOST}:{listening.getsockname()[1]}"
            web = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "uvicorn", "rpc_fastapi:app", "--log-level=warning"),
                *(f"--app-dir={Path(__file__).parent}", f"--fd={listening.fileno()}"),
                pass_fds=[listening.fileno()],
                env=os.environ | {"BACKEND_PORT": str(backend.port)},
            )
        async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as browser:
            for item in "tea", "cake", "coffee":
                response = await browser.get(f"/price/{item}")
                print(response.status_code, response.json())
        await web.wait()
        print("uvicorn has stopped")


if __name__ == "__main__":
    asyncio.run(demonstrate())
