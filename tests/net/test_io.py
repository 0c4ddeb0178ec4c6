"""Reading and sending, by the build that runs and by its plain twin alike."""

import contextlib
import errno
import random
import select
import socket
import sys
import tracemalloc

import pytest

import aioucx
from aioucx.net import io, routes, udp
from tests.aio.messages import payload
from tests.twins import compiled_only, plain_twin

STRIDE = 1000
TRAIN = bytearray(payload(10 * STRIDE + 7))
SEGMENTS = [TRAIN[start : start + STRIDE] for start in range(0, len(TRAIN), STRIDE)]
TWINS = {"plain": plain_twin(io).DatagramIO} | (
    {"compiled": io.DatagramIO} if aioucx.COMPILED else {}
)
only_compiled_twin = pytest.mark.parametrize("twin", ["compiled"])


@pytest.fixture(params=list(TWINS))
def twin(request):
    return request.param


@pytest.fixture(params=[(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")], ids=["4", "6"])
def make_socket(request, twin, monkeypatch):
    family, host = request.param
    monkeypatch.setattr(udp, "DatagramIO", TWINS[twin])
    with contextlib.ExitStack() as stack:
        yield lambda plain=False, size=1 << 20: stack.enter_context(
            contextlib.closing(udp.UdpSocket(family, (host, 0), size, plain))
        )


def read(sock):
    assert sock.io.buffered or select.select([sock], [], [], 10)[0]
    assert sock.io.read()
    return sock.io.buffer[: sock.io.size]


def test_an_empty_socket_is_drained_and_still_read_again(make_socket):
    sender, receiver = make_socket(), make_socket()
    assert not receiver.io.read()
    assert (receiver.io.drained, receiver.io.buffered) == (True, 0)
    sender.io.send(b"", receiver.address, ())
    assert (read(receiver), receiver.io.sender, receiver.io.source) == (b"", sender.address, ())


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_sends_arrives_whole_and_in_order(make_socket, seed):
    rng, sender = random.Random(seed), make_socket()
    expected = {make_socket(plain=True): [], make_socket(plain=True): []}
    for _ in range(20):
        if rng.random() < 0.7:
            sender.io.cork()
        for size in rng.choices([0, 1, 90, 2048, 2049, 65_000], [9, 9, 60, 9, 9, 0.5], k=70):
            receiver, data = rng.choice(list(expected)), rng.randbytes(size)
            if (way := rng.random()) < 0.02:
                sender.io.send_train(TRAIN, STRIDE, receiver.address, ())
                expected[receiver] += SEGMENTS
                continue
            if way < 0.5:
                sender.io.send(rng.choice([bytes, bytearray])(data), receiver.address, ())
            else:
                count = rng.choice([1, 2, 64, 65, 1025])
                parts = [memoryview(data)[at : at + 1] for at in range(count - 1)]
                sender.io.send_parts([*parts, data[count - 1 :]], receiver.address, ())
            expected[receiver].append(data)
        sender.io.uncork()
        for receiver, datagrams in expected.items():
            while datagrams:
                assert read(receiver) == datagrams.pop(0)
                assert not (receiver.io.drained and datagrams)
            assert not receiver.io.read()


@pytest.mark.parametrize("plain", [False, True])
def test_a_train_leaves_as_datagrams_with_a_short_last_one(make_socket, plain):
    receiver = make_socket(plain=True)
    make_socket(plain).io.send_train(TRAIN, STRIDE, receiver.address, ())
    assert [read(receiver) for _ in SEGMENTS] == SEGMENTS


def test_gro_reads_a_train_in_one_call(make_socket):
    receiver = make_socket()
    make_socket().io.send_train(TRAIN, STRIDE, receiver.address, ())
    assert read(receiver) == TRAIN


def test_a_train_that_gso_refuses_leaves_as_datagrams(make_socket):
    sender, receiver = make_socket(), make_socket()
    sender.io.send_train(TRAIN, 50, receiver.address, ())  # more segments than Linux takes
    for start in range(0, len(TRAIN), 50):
        assert read(receiver) == TRAIN[start : start + 50]
    assert sender.features.gso


@pytest.mark.parametrize("corked", [False, True])
def test_the_error_queue_quotes_a_datagram_that_met_a_closed_port(make_socket, corked):
    sender, alive, gone, calls = make_socket(), make_socket(), make_socket(), []
    sender.io.on_error = lambda: calls.append(None)
    gone.close()
    if corked:
        sender.io.cork()
    sender.io.send(b"anybody there?", gone.address, ())
    for word in b"quite", b"unharmed":
        sender.io.send(word, alive.address, ())
    sender.io.uncork()
    assert (read(alive), read(alive), alive.io.read()) == (b"quite", b"unharmed", False)
    [error] = sender.read_errors()
    assert (error.errno, error.address) == (errno.ECONNREFUSED, gone.address)
    assert (error.quote, error.cause) == (
        b"anybody there?",
        "connection refused, its port is closed",
    )
    assert calls


def test_an_error_that_surfaces_on_a_read_is_reported_and_not_raised(make_socket):
    sender, gone, calls = make_socket(), make_socket(), []
    sender.io.on_error = lambda: calls.append(None)
    gone.close()
    sender.io.send(b"anybody there?", gone.address, ())
    assert select.select([sender], [], [], 10)[0]
    assert (sender.io.read(), sender.io.drained, calls) == (False, False, [None])


def test_closing_sends_what_is_held_and_lets_go_of_the_descriptor(make_socket):
    sender, receiver = make_socket(), make_socket()
    sender.io.cork()
    sender.io.send(b"last words", receiver.address, ())
    descriptor = sender.fileno()
    sender.close()
    successor = make_socket()
    assert successor.fileno() == descriptor
    receiver.io.send(b"for the successor", successor.address, ())
    sender.io.send(b"from beyond", receiver.address, ())
    assert (sender.io.read(), read(successor)) == (False, b"for the successor")
    assert (read(receiver), receiver.io.read()) == (b"last words", False)


def test_packet_info_gives_the_source_to_answer_from(make_socket, twin):
    client, server = make_socket(plain=True), make_socket()
    assert server._ask_for_pktinfo()
    server.io = TWINS[twin](server.raw, True, True)
    client.io.send(b"hello", server.address, ())
    read(server)
    sender, source = server.io.sender, server.io.source
    assert source == routes.find_route(server.family, server.address, sender, pin=True).source != ()
    route = server.io.route(sender, source)
    assert (route.address is sender, route.local_host) == (True, server.address[0])
    server.io.cork()
    for _ in range(2):
        server.io.send(b"held", sender, source)
    server.io.send_train(TRAIN, STRIDE, sender, source)
    assert [read(client) for _ in range(2 + len(SEGMENTS))] == [b"held", b"held", *SEGMENTS]


def test_a_send_lets_go_of_its_buffers(make_socket):
    sender, receiver, data = make_socket(), make_socket(), bytearray(3000)
    references = sys.getrefcount(data)
    sender.io.send(data, receiver.address, ())
    sender.io.send_train(data, STRIDE, receiver.address, ())
    sender.io.send_parts([data] * 70, receiver.address, ())
    with pytest.raises(TypeError):
        sender.io.send_parts([data, None], receiver.address, ())
    data.clear()
    assert sys.getrefcount(data) == references


def test_the_kernels_drops_are_counted_even_after_the_close(make_socket):
    sender, receiver = make_socket(), make_socket(size=4096)
    for _ in range(20):
        sender.io.send(bytes(4000), receiver.address, ())
    receiver.close()
    assert 10 < receiver.drops < 20


@compiled_only
@only_compiled_twin
def test_only_a_busy_socket_reads_many_at_once(make_socket):
    sender, receiver, buffers = make_socket(), make_socket(), set()
    for _ in range(50):
        sender.io.send(b"calm", receiver.address, ())
        read(receiver)
        assert receiver.io.drained
        buffers.add(id(receiver.io.buffer))
    assert len(buffers) == 1
    for _ in range(100):
        sender.io.send(b"busy", receiver.address, ())
    assert max(read(receiver) and receiver.io.buffered for _ in range(100)) == 31
    with pytest.raises(BufferError):
        receiver.io.buffer.clear()


@compiled_only
def test_a_peer_keeps_its_address_object_and_strangers_take_no_memory():
    def hear(number):
        with socket.socket(type=socket.SOCK_DGRAM) as peer:
            peer.bind((f"127.1.{number // 250}.{number % 250 + 1}", receiver.address[1]))
            peer.sendto(b"", receiver.address)
            read(receiver)
            assert receiver.io.sender == peer.getsockname()
        return receiver.io.sender

    with contextlib.closing(
        udp.UdpSocket(socket.AF_INET, ("127.0.0.1", 0), 65536, False)
    ) as receiver:
        known = [hear(number) for number in range(100)]
        tracemalloc.start()
        try:
            for number in range(100, 3000):
                hear(number)
            assert tracemalloc.get_traced_memory()[0] < 60_000
        finally:
            tracemalloc.stop()
        assert all(hear(number) is address for number, address in enumerate(known))
