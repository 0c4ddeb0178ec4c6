"""A handler's send does not hold up the active messages that wait behind it."""

import asyncio

import pytest

import aioucx
from tests.aio.messages import payload
from tests.aio.waiting import TIMEOUT, until

REQUEST, REPLY = 1, 2
MIB = 2**20


class Peer:
    """Answers each request from its handler, out of a buffer that it then overwrites."""

    def __init__(self, endpoint, size):
        self.endpoint, self.data = endpoint, payload(size)
        self.handled, self.replies, self.running = 0, [], False
        endpoint.worker.set_am_handler(REQUEST, self.answer)
        endpoint.worker.set_am_handler(REPLY, self.take)

    async def answer(self, message):
        assert not self.running
        self.running, buffer = True, bytearray(self.data)
        await self.reply(buffer, message.header)
        buffer.clear()
        self.running = False
        self.handled += 1

    async def reply(self, buffer, header):
        await self.endpoint.send_am(REPLY, buffer, header=header)

    async def take(self, message):
        assert await message.fetch() == self.data
        self.replies.append(int(message.header))

    async def ask(self, count, size=0):
        data = bytes(size)
        await asyncio.gather(
            *(self.endpoint.send_am(REQUEST, data, header=b"%d" % n) for n in range(count))
        )


class Streamer(Peer):
    async def reply(self, buffer, header):
        await self.endpoint.stream_send(buffer)


@pytest.mark.parametrize(
    ("count", "request_size", "reply_size", "settings"),
    [
        (1, 0, 8 * MIB, {}),
        (2000, 60_000, 60_000, {}),
        (200, 60_000, 60_000, {"recv_budget": "256k"}),
        (200, 60_000, 60_000, {"flow_control": "window", "rx_queue_len": 8}),
    ],
)
async def test_two_peers_answer_each_other_from_their_handlers(
    make_pair, count, request_size, reply_size, settings
):
    peers = [Peer(endpoint, reply_size) for endpoint in await make_pair(**settings)]
    async with asyncio.timeout(TIMEOUT):
        await asyncio.gather(*(peer.ask(count, request_size) for peer in peers))
    await until(lambda: all(len(peer.replies) == count for peer in peers))
    assert all(peer.replies == list(range(count)) for peer in peers)


async def test_a_reply_that_holds_up_nothing_waits_for_its_receive(pair):
    client, server = pair
    peer = Streamer(server, 8 * MIB)
    await client.send_am(REQUEST)
    await asyncio.sleep(0.05)
    assert not peer.handled
    await client.send_am(REQUEST)
    await until(lambda: peer.handled == 1)
    assert await client.stream_recv(16 * MIB, exact=True) == 2 * peer.data


async def test_past_the_limit_a_handler_waits_and_says_so(pair, monkeypatch, caplog):
    monkeypatch.setattr("aioucx.protocol.detached.MAX_DETACHED", 40 * MIB)
    monkeypatch.setattr("aioucx.aio.replies.LONG_WAIT", 0.02)
    client, server = pair
    peer = Streamer(server, 8 * MIB)
    for _ in range(5):
        await client.send_am(REQUEST)
    await until(lambda: "has long waited to send" in caplog.text)
    assert peer.handled == 2
    for _ in range(5):
        assert await client.stream_recv(8 * MIB, exact=True) == peer.data


async def test_the_loss_of_a_copied_reply_leaves_no_silent_gap(pair):
    client, server = pair
    peer = Streamer(server, 8 * MIB)
    await client.send_am(REQUEST)
    await client.send_am(3)  # which has no handler, and so stays in the queue
    await until(lambda: peer.handled)
    await server.stream_send(b"after the reply")
    await server.send(b"mark")
    await client.recv()
    server.abort()
    await client.wait_closed()
    with pytest.raises(aioucx.PeerLostError):
        await client.stream_recv(1)


async def test_send_sync_still_waits_for_the_match(pair):
    client, server = pair
    returned = []

    async def answer(message):
        returned.append(await server.send_sync(b"reply"))

    server.worker.set_am_handler(REQUEST, answer)
    await client.send_am(REQUEST)
    await client.send_am(REQUEST)
    await asyncio.sleep(0.05)
    assert not returned
    await client.recv()
    await client.recv()
