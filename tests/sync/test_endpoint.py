"""The blocking calls, with time-outs and many threads."""

import asyncio
import time

import pytest

import aioucx
from aioucx import sync
from tests.aio.waiting import block_until

MIB = 1024 * 1024


def waiting_calls(endpoint):
    driver = endpoint._driver
    return bool(driver._leader) + len(driver._followers) + len(endpoint._driver.pending)


def test_the_stream_ignores_boundaries_and_a_time_out_takes_nothing(pair):
    client, server = pair
    client.stream_send(b"abc")
    client.stream_send(b"def")
    assert server.stream_recv(4, exact=True) == b"abcd"
    with pytest.raises(TimeoutError):
        server.stream_recv(3, exact=True, timeout="10ms")
    client.stream_send(b"gh")
    client.send_eof()
    assert server.stream_recv_into(buffer := bytearray(3), exact=True) == 3 and buffer == b"efg"
    with pytest.raises(aioucx.EndpointClosedError):
        server.stream_recv(2, exact=True)
    assert [server.stream_recv(9), server.stream_recv(9)] == [b"h", b""]


def test_a_loop_of_short_time_outs_finishes_a_large_receive(pair):
    client, server = pair
    sending, buffer, timeouts = client.isend(data := b"x" * 32 * MIB), bytearray(32 * MIB), 0
    while True:
        try:
            assert server.recv_into(buffer, timeout=0.001).data == data
            break
        except TimeoutError:
            timeouts += 1
    assert timeouts and sending.result() is None


def test_a_send_that_times_out_is_withdrawn_and_lets_go_of_its_buffer(pair):
    client, server = pair
    with pytest.raises(TimeoutError) as held:
        client.send(data := bytearray(MIB), timeout=0.01)
    data.clear()
    with pytest.raises(TimeoutError):
        client.send_sync(b"unmatched", timeout=0)
    client.send(b"next")
    client.flush()
    assert server.recv().data == b"next" and held


@pytest.mark.parametrize("timeout", [-1, "soon", float("nan")])
def test_a_bad_time_out_is_refused_before_anything_is_sent_or_taken(pair, timeout):
    client, server = pair
    client.send(b"kept")
    for call in lambda: client.send(b"no", timeout=timeout), lambda: server.recv(timeout=timeout):
        with pytest.raises(ValueError, match="timeout="):
            call()
    client.close()
    assert [message.data for message in server] == [b"kept"]


def test_a_burst_arrives_while_its_sender_and_receiver_do_nothing(pair):
    client, server = pair
    for tag in range(5000):
        client.send(b"small", tag)
    block_until(lambda: server.stats().unexpected_bytes >= 5000 * 5 and server.probe(4999))
    assert [server.recv(timeout=0).tag for _ in range(5000)] == list(range(5000))


def test_many_threads_share_an_endpoint_and_each_gets_its_answers(pair, aside):
    client, server = pair

    def echo():
        for message in server:
            server.send(message.data, message.tag)

    def ask(tag):
        for number in range(100):
            client.send_obj(number, tag)
            assert client.recv_obj(tag) == number

    echoing = aside(echo)
    for asking in [aside(ask, tag) for tag in range(8)]:
        asking.result()
    client.close()
    echoing.result()


def test_closing_wakes_the_threads_that_wait(pair, aside):
    client, _ = pair
    receives = [aside(client.recv) for _ in range(3)]
    block_until(lambda: waiting_calls(client) == 3)
    client.close()
    assert all(isinstance(each.exception(), aioucx.EndpointClosedError) for each in receives)


def test_a_close_that_times_out_aborts(pair):
    client, server = pair
    unmatched = client.isend(bytes(MIB))
    with pytest.raises(TimeoutError):
        client.close(timeout=0.01)
    assert isinstance(server.wait_closed(), aioucx.PeerLostError)
    assert isinstance(unmatched.exception(), aioucx.Error)


def test_what_is_thrown_in_the_engine_fails_every_wait(pair, aside):
    client, server = pair
    waiting, pending = [aside(client.recv) for _ in range(2)], client.irecv()
    block_until(lambda: waiting_calls(client) == 3)
    with pytest.raises(ZeroDivisionError):
        client._driver.run_cleanup(lambda: 1 / 0)
    for future in *waiting, pending:
        assert "ZeroDivisionError" in str(future.exception())
    assert "aborted" in str(server.wait_closed())


def test_an_idle_worker_s_threads_sleep(pair, aside):
    client, server = pair
    waiting = aside(server.recv)
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.03
    client.send(b"")
    waiting.result()


async def test_it_talks_to_asyncio_peers_both_ways():
    async def echo(endpoint):
        async for message in endpoint:
            await endpoint.send(message.data, message.tag)

    def ask(port):
        with sync.connect("localhost", port) as endpoint:
            endpoint.send(bytes(MIB), 7)
            return endpoint.recv(7).data

    async with await aioucx.listen(echo) as listener:
        assert await asyncio.to_thread(ask, listener.port) == bytes(MIB)
    with sync.listen(lambda endpoint: endpoint.send(endpoint.recv().data)) as listener:
        async with await aioucx.connect("127.0.0.1", listener.port) as endpoint:
            await endpoint.send(b"back")
            assert (await endpoint.recv()).data == b"back"
