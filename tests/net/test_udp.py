"""The socket's offloads and error queue, and transfers over a kernel that refuses to send."""

import contextlib
import errno
import itertools
import os
import select
import socket

import pytest

from aioucx.net import linux
from aioucx.net.udp import UdpSocket
from tests.api.messages import LARGE, assert_works, each_size, payload, transfer

STRIDE = 1000
TRAIN = bytearray(payload(10 * STRIDE + 7))


@pytest.fixture(params=[(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")], ids=["4", "6"])
def make_socket(request):
    family, host = request.param
    with contextlib.ExitStack() as stack:
        yield lambda plain=False, size=1 << 20: stack.enter_context(
            contextlib.closing(UdpSocket(family, (host, 0), size, plain))
        )


def read(udp):
    assert select.select([udp], [], [], 10)[0]
    size, _ = udp.read_into(buffer := bytearray(65536))
    return buffer[:size]


def refuse_sends(monkeypatch, code, when):
    """Make each send fail for which `when(number, is_gso)` is true. Gives a list of those."""
    numbers, refused = itertools.count(), []

    def wrap(name, is_gso):
        def send(sock, *arguments):
            if when(number := next(numbers), is_gso(*arguments)):
                refused.append(number)
                raise OSError(code, os.strerror(code))
            return real(sock, *arguments)

        real = getattr(socket.socket, name)
        monkeypatch.setattr(socket.socket, name, send)

    wrap("sendto", lambda *_: False)
    wrap("sendmsg", lambda _, options, *__: any(each[1] == linux.UDP_SEGMENT for each in options))
    return refused


@pytest.mark.parametrize("plain", [False, True])
def test_a_socket_reports_its_features(make_socket, plain):
    features = make_socket(plain, size=50_000).features
    assert (features.gso, features.gro, features.error_queue) == (not plain,) * 3
    assert features.receive_buffer == features.send_buffer == 100_000  # Linux doubles it


@pytest.mark.parametrize("plain", [False, True])
def test_a_train_leaves_as_datagrams_with_a_short_last_one(make_socket, plain):
    receiver = make_socket(plain=True)
    make_socket(plain).send_train(TRAIN, STRIDE, receiver.address, ())
    for start in range(0, len(TRAIN), STRIDE):
        assert read(receiver) == TRAIN[start : start + STRIDE]


def test_gro_reads_a_train_in_one_call(make_socket):
    receiver = make_socket()
    make_socket().send_train(TRAIN, STRIDE, receiver.address, ())
    assert read(receiver) == TRAIN


def test_the_error_queue_quotes_a_datagram_that_met_a_closed_port(make_socket):
    sender, alive, gone = make_socket(), make_socket(), make_socket()
    gone.close()
    sender.send(b"anybody there?", gone.address, ())
    sender.send(b"unharmed", alive.address, ())
    assert read(alive) == b"unharmed"
    [error] = sender.read_errors()
    assert (error.errno, error.address) == (errno.ECONNREFUSED, gone.address)
    assert error.quote == b"anybody there?"


def test_the_kernels_drops_are_counted_even_after_the_close(make_socket):
    sender, receiver = make_socket(), make_socket(size=4096)
    for _ in range(20):
        sender.send(bytes(4000), receiver.address, ())
    receiver.close()
    assert 10 < receiver.drops < 20


@pytest.mark.usefixtures("each_loop")
async def test_a_transfer_goes_on_when_gso_starts_to_fail(make_pair, monkeypatch):
    client, server = await make_pair(mtu=1500)
    refused = refuse_sends(monkeypatch, errno.EIO, lambda number, gso: gso and number > 30)
    assert await transfer(client, server, payload(LARGE)) == payload(LARGE)
    assert 0 < len(refused) < 5


@pytest.mark.usefixtures("each_socket")
@each_size
@pytest.mark.parametrize("name", ["ENETUNREACH", "ENOBUFS", "EAGAIN"])
async def test_refused_sends_lose_nothing_and_end_nothing(make_pair, monkeypatch, name, size):
    client, server = await make_pair(mtu=9000)
    code, data = getattr(errno, name), payload(size)
    refused = refuse_sends(monkeypatch, code, lambda number, _: number % 40 in (0, 1, 2, 20))
    assert await transfer(client, server, data) == data
    assert refused
    await assert_works(client, server)
