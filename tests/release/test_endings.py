"""A released peer works with each of the endings, all but `send_eof`."""

import asyncio

import pytest

import aioucx
from aioucx.testing import Relay
from tests.api.waiting import started, until

HOST = "127.0.0.1"
SIZES = [0, 1, 1000, 20_000, 300_000]


async def answer(ep):
    async for message in ep:
        await ep.send(b"", message.tag)


@pytest.fixture
def peer(release):
    return release.program("endings")


@pytest.mark.parametrize("auto_accept", [False, True])
async def test_a_shutdown_answers_a_released_client(peer, make_worker, caplog, auto_accept):
    async def serve(source):
        await gate.wait()
        async for message in source:
            await message.endpoint.send(b"", message.tag)

    gate, worker = asyncio.Event(), make_worker()
    listener = worker.listen(None if auto_accept else serve, auto_accept=auto_accept)
    reader = await started(serve(worker.messages(peers=int(auto_accept))))
    peer.request("ask", worker.port, 3)
    await asyncio.to_thread(peer.wait_for, "asked")
    stopping = await started(listener.shutdown())
    await until(lambda: worker.endpoints[0]._connection.has_eof)
    gate.set()
    assert await asyncio.to_thread(peer.result) == [0, 1, 2]
    await asyncio.gather(stopping, reader)
    assert not caplog.records


@pytest.mark.parametrize(
    "faults",
    [{}, {"delay": "40ms"}, {"loss": "5%", "reorder": "5%", "duplicate": "2%"}],
    ids=["clean", "far", "lossy"],
)
@pytest.mark.parametrize("threshold", ["10k", "inf"])
async def test_a_released_client_in_full_flow_has_each_accepted_send_answered(
    peer, make_worker, faults, threshold
):
    async def serve(ep):
        async for message in ep:
            await ep.send(b"", message.tag)
            if message.tag == 2:
                busy.set()

    busy, settings = asyncio.Event(), {"mtu": 9000, "rndv_thresh": threshold, "recv_budget": "1m"}
    listener = make_worker(**settings).listen(serve)
    async with Relay(HOST, listener.port, **faults) as relay:
        peer.request("ask_until_refused", relay.port, settings)
        await busy.wait()
        await listener.shutdown(grace=30)
        sent, answered = await asyncio.to_thread(peer.result)
    assert sent and answered == sent


async def test_a_released_client_is_served_while_a_lost_request_is_repaired(peer, make_worker):
    def drop_large_requests(datagram):
        large = datagram.direction == "to_server" and len(datagram.data) > 5000
        dropped.extend([datagram] * large)
        return large

    dropped, settings = [], {"mtu": 9000, "rndv_thresh": "inf", "recv_budget": "1m"}
    listener = make_worker(**settings).listen(answer)
    async with Relay(HOST, listener.port, drop_if=drop_large_requests) as relay:
        peer.request("ask_until_refused", relay.port, settings)
        await until(lambda: dropped)
        relay.drop_if = lambda each: each.direction == "to_server" and len(each.data) > 500
        stopping = await started(listener.shutdown(grace=30))
        await asyncio.wait([stopping], timeout=0.4)
        relay.drop_if = None
        sent, answered = await asyncio.to_thread(peer.result)
        await stopping
    assert sent and answered == sent


@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_a_sink_reads_a_released_producer_to_its_end(peer, make_worker, ending):
    worker, got, lost = make_worker(), [], False
    worker.listen(auto_accept=True)
    peer.request("produce", worker.port, ending)
    try:
        async for message in worker.messages(peers=1):
            got.append(len(message.data))
    except aioucx.PeerLostError:
        lost = True
    await asyncio.to_thread(peer.result)
    assert (got, lost) == (SIZES, ending == "abort")


async def test_a_released_server_is_waited_for_and_only_send_eof_is_refused(peer, make_worker):
    peer.request("echo_late")
    port = int(await asyncio.to_thread(peer.wait_for, "bound to"))
    async with Relay(HOST, port) as relay:
        connecting = await started(make_worker().connect(HOST, relay.port, wait=True))
        await until(lambda: relay.stats().forwarded >= 8)  # two refused handshakes
        peer.request()
        ep = await connecting
        with pytest.raises(aioucx.UnsupportedError, match="without send_eof"):
            await ep.send_eof()
        await ep.send(b"still open")
        assert (await ep.recv()).data == b"still open"
        await ep.close()
        await asyncio.to_thread(peer.result)
