"""Connecting to a name with several addresses, and to a server that is not there yet."""

import asyncio
import errno
import socket

import pytest

import aioucx
from aioucx.engine import Dial
from aioucx.net import names
from aioucx.testing import Relay
from aioucx.wire import datagrams
from tests.aio.messages import assert_works
from tests.aio.waiting import cancel, started, until

HOST = "127.0.0.1"


@pytest.fixture
def failures(monkeypatch):
    """The handshakes that have failed so far."""
    seen = []

    def note(self, attempt, *arguments, handle=Dial._handle_failure):
        seen.append(attempt)
        handle(self, attempt, *arguments)

    monkeypatch.setattr(Dial, "_handle_failure", note)
    return seen


@pytest.fixture
def free_port():
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as holder:
        holder.bind(("::", 0))
        return holder.getsockname()[1]


@pytest.mark.usefixtures("each_loop")
@pytest.mark.parametrize("shortcut", [False, True])
async def test_it_waits_for_a_port_to_open_and_then_for_a_listener(
    api, make_worker, free_port, failures, shortcut
):
    connect = api.connect if shortcut else make_worker().connect
    connecting = await started(connect(HOST, free_port, wait=True))
    await until(lambda: failures)
    worker = make_worker(port=free_port)
    await until(lambda: "not listening" in str(failures[-1].error))
    listener = worker.listen()
    async with await connecting as client:
        await assert_works(client, await listener.accept())


async def test_it_waits_where_no_icmp_tells_of_a_closed_port(make_worker, free_port):
    connecting = await started(make_worker(plain_socket=True).connect(HOST, free_port, wait=True))
    listener = make_worker(port=free_port).listen()
    await assert_works(await connecting, await listener.accept())


async def test_a_dual_stack_server_sees_one_client(api, make_worker, free_port, failures):
    connecting = await started(api.connect("localhost", free_port, wait=True))
    await until(lambda: len(failures) >= 8)
    worker = make_worker("::", free_port)
    worker.listen(auto_accept=True)
    async with await connecting as ep:
        await ep.send(b"only me")
    assert [message.data async for message in worker.messages(peers=1)] == [b"only me"]
    assert worker._engine.first_loss is None


@pytest.mark.parametrize("host", [HOST, "localhost"])
async def test_it_gives_up_at_the_connect_timeout(api, free_port, host):
    config = aioucx.Config(connect_timeout=0.1)
    with pytest.raises(aioucx.ConnectError, match=r"nobody listened within connect_timeout=0\.1 s"):
        await api.connect(host, free_port, config=config, wait=True)


async def test_giving_up_names_the_cause_though_the_last_try_met_silence(api, make_worker):
    def after_the_first_refusal(datagram):
        is_late = bool(refusals)
        if datagram.data[3] == datagrams.REJECT:
            refusals.append(datagram)
        return is_late

    refusals, config = [], aioucx.Config(connect_timeout=0.4)
    async with Relay(HOST, make_worker().port, drop_if=after_the_first_refusal) as relay:
        with pytest.raises(aioucx.ConnectError, match=r"not listening.*nobody listened"):
            await api.connect(HOST, relay.port, config=config, wait=True)


@pytest.mark.parametrize("host", [HOST, "localhost"])
async def test_a_refusal_is_not_waited_out(api, make_worker, host):
    asked, config = [], aioucx.Config(connect_timeout=1000)
    listener = make_worker().listen(screen=lambda address: asked.append(address) or "members only")
    with pytest.raises(aioucx.ConnectError, match="members only"):
        await api.connect(host, listener.port, config=config, wait=True)
    assert len(asked) == 1


async def test_closing_the_worker_or_cancelling_ends_the_wait(make_worker, closed_port, failures):
    worker = make_worker(connect_timeout=1000)
    first, second = [await started(worker.connect(HOST, closed_port, wait=True)) for _ in range(2)]
    await until(lambda: len(failures) > 2)
    assert await cancel(first)
    await worker.close()
    with pytest.raises(aioucx.ConnectError, match="closed"):
        await second
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("host", [HOST, "localhost"])
async def test_a_failed_route_keeps_its_cause_and_errno(api, monkeypatch, host):
    def lack_descriptors(candidate):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(names, "source_for", lack_descriptors)
    with pytest.raises(aioucx.ConnectError, match=":7: Too many open files") as caught:
        await api.connect(host, 7)
    assert caught.value.errno == errno.EMFILE


async def test_a_names_second_address_is_tried_while_the_first_is_silent(api, make_worker):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((HOST, 0))
        listener = make_worker("::1", silent.getsockname()[1]).listen()
        async with await api.connect("localhost", listener.port) as ep:
            assert ep.peer_address[0] == "::1"
