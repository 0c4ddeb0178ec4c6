"""Dials and closes that could wait for too long, in virtual time."""

import asyncio

import pytest

import aioucx
from aioucx.engine.admission import Admission
from aioucx.engine.lifecycle.jobs import GRACE
from aioucx.engine.tls.handshakes import BUSY
from aioucx.testing import simulate

HOST = "127.0.0.1"


def test_a_client_that_is_always_crowded_out_gives_up_at_its_time_out(monkeypatch):
    async def program(net):
        async with aioucx.Worker() as server, aioucx.Worker(config=config) as client:
            began = asyncio.get_running_loop().time()
            with pytest.raises(aioucx.ConnectError, match=BUSY.text):
                await client.connect(HOST, server.listen().port)
            return asyncio.get_running_loop().time() - began

    config = aioucx.Config(connect_timeout=2)
    monkeypatch.setattr(Admission, "_refusal", lambda *_: BUSY)
    assert 2 <= simulate(program, delay="20ms", max_time=10) < 3


@pytest.mark.parametrize("first", ["the program", "a handler"])
def test_handlers_that_close_a_closing_worker_do_not_wait_for_each_other(first, caplog):
    async def handler(ep):
        async for _ in ep:
            break
        await ep.worker.close()
        finished.append(ep)

    async def program(net):
        async with aioucx.Worker() as server, aioucx.Worker() as client:
            port = server.listen(handler).port
            endpoints = [await client.connect(HOST, port) for _ in range(3)]
            began = asyncio.get_running_loop().time()
            if first == "a handler":
                await endpoints[0].send(b"quit")
                await endpoints[0].wait_closed()
            await server.close()
            assert len(finished) == 3
            assert asyncio.get_running_loop().time() < began + GRACE / 2
            return {type(await ep.wait_closed()) for ep in endpoints}

    finished = []
    assert simulate(program) == {aioucx.EndpointClosedError}
    assert not [each for each in caplog.records if each.levelname == "WARNING"]


def test_a_handler_that_is_cut_off_in_a_send_cannot_end_cleanly_by_closing_the_worker():
    async def handler(ep):
        try:
            while True:
                await ep.send(b"more")
                await asyncio.sleep(0.1)
        finally:
            await ep.worker.close()

    async def program(net):
        async with aioucx.Worker() as server, aioucx.Worker() as client:
            ep = await client.connect(HOST, server.listen(handler).port)
            await ep.recv()
            await server.close()
            return await ep.wait_closed()

    assert "before its handler had finished" in str(simulate(program))
