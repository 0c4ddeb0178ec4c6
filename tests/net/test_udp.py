"""What the socket gets from each kind of kernel, and transfers over one that refuses to send."""

import contextlib
import errno
import itertools
import os
import socket
import subprocess
import sys

import pytest

import aioucx
from aioucx.net import linux, udp
from aioucx.net.udp import UdpSocket
from tests.aio.messages import LARGE, assert_works, each_size, payload, transfer

plain_only = pytest.mark.skipif(aioucx.COMPILED, reason="C does not call Python's socket methods")


@pytest.fixture(params=[(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")], ids=["4", "6"])
def make_socket(request):
    family, host = request.param
    with contextlib.ExitStack() as stack:
        yield lambda plain=False, size=1 << 20: stack.enter_context(
            contextlib.closing(UdpSocket(family, (host, 0), size, plain))
        )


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


@pytest.mark.parametrize("limit", [300_001, 3_728_270])
def test_a_kernel_that_refuses_large_buffers_gives_its_largest(make_socket, monkeypatch, limit):
    def setsockopt(sock, level, option, value):
        if level == socket.SOL_SOCKET:
            if value > limit:
                raise OSError(errno.ENOBUFS, os.strerror(errno.ENOBUFS))
            sizes[option] = value

    sizes = {}
    monkeypatch.setattr(socket.socket, "setsockopt", setsockopt)
    make_socket(size=8 << 20)
    assert sizes == {socket.SO_RCVBUF: limit, socket.SO_SNDBUF: limit}


def test_packet_info_is_not_asked_of_a_system_that_lacks_it(monkeypatch):
    options = []
    monkeypatch.setattr(udp, "IP_PKTINFO", None)
    monkeypatch.setattr(sys, "platform", "freebsd14")
    monkeypatch.setattr(socket.socket, "bind", lambda *_: None)  # which leaves it a wildcard
    monkeypatch.setattr(socket.socket, "setsockopt", lambda _, level, *__: options.append(level))
    UdpSocket(socket.AF_INET, ("0.0.0.0", 0), 65536, False).close()
    assert options == [socket.SOL_SOCKET] * 2


async def test_a_kernel_that_ignores_options_is_not_believed(make_worker, monkeypatch):
    def getsockopt(sock, level, option, *size):
        if level != socket.SOL_SOCKET or size:
            raise OSError(errno.ENOPROTOOPT, os.strerror(errno.ENOPROTOOPT))
        return real(sock, level, option)

    real = socket.socket.getsockopt
    monkeypatch.setattr(socket.socket, "getsockopt", getsockopt)
    listener, worker = make_worker().listen(), make_worker()
    client = await worker.connect("127.0.0.1", listener.port)
    assert await transfer(client, await listener.accept(), payload(LARGE)) == payload(LARGE)
    assert (worker.features().gso, worker.features().gro) == (False, False)


@pytest.mark.slow
def test_under_gvisor(pytestconfig):
    sandbox = ["env", "runsc", "--network=none", "--rootless", "do"]
    if subprocess.run([*sandbox, "true"], timeout=60).returncode:
        pytest.skip("gVisor's runsc does not run here")
    command = [*sandbox, sys.executable, "-m", "tests.net.gvisor"]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath, timeout=100)


@plain_only
@pytest.mark.usefixtures("each_loop")
async def test_a_transfer_goes_on_when_gso_starts_to_fail(make_pair, monkeypatch):
    client, server = await make_pair(mtu=1500)
    refused = refuse_sends(monkeypatch, errno.EIO, lambda number, gso: gso and number > 30)
    assert await transfer(client, server, payload(LARGE)) == payload(LARGE)
    assert 0 < len(refused) < 5


@plain_only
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
