"""Several workers serve one port."""

import asyncio
import errno
import math
import os
import socket
import sys

import pytest

import aioucx
from aioucx.net import notes
from aioucx.testing import Direction, Relay
from aioucx.wire import datagrams
from tests.aio.messages import LARGE, payload, transfer
from tests.aio.waiting import started, until
from tests.base.servers import crash, echo
from tests.certificates import key_file

HOST = "127.0.0.1"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


class Port:
    """Workers on one port, which answer each message with itself."""

    def __init__(self, api, cleanup):
        self.number = 0
        self._api, self._cleanup = api, cleanup

    def join(self, host=HOST, **settings):
        worker = self._api.Worker(
            host, self.number, config=aioucx.Config(**settings), reuse_port=True
        )
        self._cleanup.callback(worker.abort)
        self.number = worker.port
        return worker

    def serve(self, host=HOST, **settings):
        return self.join(host, **settings).listen(echo)


@pytest.fixture
def port(api, cleanup):
    return Port(api, cleanup)


@pytest.fixture
def passed_on(monkeypatch):
    """The notes that workers have sent each other."""
    seen, pack = [], notes.Note.pack
    monkeypatch.setattr(notes.Note, "pack", lambda *given: seen.append(given[0]) or pack(*given))
    return seen


async def connect_to_each(worker, number, listeners, host=HOST):
    """One endpoint to each listener, in their order."""
    found = {}
    while len(found) < len(listeners):
        ep = await worker.connect(host, number)
        await transfer(ep, ep, b"")
        [owner] = [each for each in listeners if ep.uid in uids(each.worker)]
        if found.setdefault(owner, ep) is not ep:
            await ep.close()
    return [found[each] for each in listeners]


def uids(worker):
    return {ep.uid for ep in worker.endpoints}


async def assert_served(*endpoints):
    for ep in endpoints:
        assert await transfer(ep, ep, b"still here") == b"still here"


def kill(worker):
    """Close its descriptors, as the kernel would, with no word to its siblings."""
    worker._driver.socket._pid = None
    crash(worker)


@pytest.mark.usefixtures("each_socket")
@pytest.mark.parametrize(
    ("bound", "dialled"), [(HOST, HOST), ("::1", "::1"), ("0.0.0.0", HOST), ("::", HOST)]
)
async def test_clients_are_spread_and_the_kernel_steers_their_data(
    port, make_worker, passed_on, bound, dialled
):
    listeners = [port.serve(bound) for _ in range(3)]
    for ep in await connect_to_each(make_worker(dialled), port.number, listeners, dialled):
        await ep.flush()
    client = await make_worker(dialled).connect(dialled, port.number)
    passed_on.clear()
    assert await transfer(client, client, payload(LARGE)) == payload(LARGE)
    assert not [note for note in passed_on if note.address[1:2] == (client.worker.port,)]


async def test_the_shortcut_takes_it(api):
    async with (
        await api.listen(echo, reuse_port=True) as first,
        await api.listen(echo, port=first.port, reuse_port=True),
        await api.connect(HOST, first.port) as ep,
    ):
        await assert_served(ep)


@pytest.mark.parametrize("bound", [HOST, "0.0.0.0"])
async def test_datagrams_that_a_client_joins_reach_their_own_workers(
    port, make_worker, passed_on, bound
):
    listeners = [port.serve(bound) for _ in range(3)]
    clients = await connect_to_each(make_worker(), port.number, listeners)
    with clients[0]._driver.hold():  # so that they leave together in either API
        for ep in clients:
            ep._guard.run(ep._connection.try_send, 0, b"joined", True, ep._driver.now())
        ep._guard.run(ep._driver.pump.transmit, ep._driver.now())
    assert [(await ep.recv()).data for ep in clients] == [b"joined"] * 3
    assert any(note.data for note in passed_on)


@pytest.mark.costly
async def test_no_connection_or_handshake_is_lost_as_workers_come_and_go(port, make_worker):
    async def talk():
        while not is_over:
            async with await worker.connect(HOST, port.number) as ep:
                await assert_served(ep, ep)
            talks.append(ep)

    async def replace(old):
        new = port.serve()
        old.close()
        await until(lambda: not old.worker.endpoints)
        await old.worker.close()
        return new

    listeners, worker, talks, is_over = [port.serve() for _ in range(3)], make_worker(), [], 0
    lasting = port.serve()
    *others, steady = await connect_to_each(make_worker(), port.number, [*listeners, lasting])
    await asyncio.gather(*(ep.close() for ep in others))
    talkers = asyncio.gather(*(talk() for _ in range(4)))
    for turn in range(9):
        listeners[turn % 3] = await replace(listeners[turn % 3])
        await assert_served(steady)
        await until(lambda count=len(talks): len(talks) > count or talkers.done())  # noqa: B008
    is_over = True
    await talkers


async def test_a_worker_whose_listener_is_closed_keeps_its_clients_and_gets_no_more(
    port, make_worker
):
    draining, serving, idle, worker = port.serve(), port.serve(), port.join(), make_worker()
    clients = await connect_to_each(worker, port.number, [draining, serving])
    draining.close()
    newcomers = {(await worker.connect(HOST, port.number)).uid for _ in range(20)}
    await until(lambda: newcomers <= uids(serving.worker))
    assert not idle.endpoints
    await assert_served(*clients)
    serving.close()
    with pytest.raises(aioucx.ConnectError, match="not listening"):
        await worker.connect(HOST, port.number)


@pytest.mark.without_tls
@pytest.mark.parametrize("ending", ["listener", "worker", "kill"])
@pytest.mark.parametrize("held", [datagrams.CONFIRM, datagrams.DATA], ids=["cookie", "in TLS"])
async def test_a_handshake_that_its_worker_leaves_goes_to_another(
    port, make_worker, cleanup, held, ending
):
    old = port.serve(key_file=key_file())
    relay = await cleanup.enter_async_context(Relay(HOST, port.number))
    relay.drop_if = lambda each: each.data[3] & datagrams.KIND_MASK == held
    connecting = await started(make_worker(key_file=key_file()).connect(HOST, relay.port))
    await until(lambda: relay.stats().filtered)
    new = port.serve(key_file=key_file())
    if ending == "listener":
        old.close()
    else:
        await old.worker.close() if ending == "worker" else kill(old.worker)
    relay.drop_if = None
    if (held, ending) == (datagrams.DATA, "kill"):  # it was that worker's client already
        with pytest.raises(aioucx.ConnectError, match="does not know this connection"):
            await connecting
    else:
        await assert_served(await connecting)
        assert len(new.worker.endpoints) == 1


@pytest.mark.without_tls
async def test_a_client_that_two_workers_have_challenged_is_let_in_by_one(
    port, make_worker, cleanup
):
    def hold(each):
        if each.direction == Direction.TO_CLIENT:
            answers.append(each)
        return each.direction == Direction.TO_CLIENT

    def cookies():
        return {each.data[datagrams.HEADER_SIZE]: each for each in answers}

    first, answers = port.serve(), []
    relay = await cleanup.enter_async_context(Relay(HOST, port.number, drop_if=hold))
    connecting = await started(make_worker().connect(HOST, relay.port))
    await until(lambda: answers)
    second = port.serve()
    first.close()
    await until(lambda: len(cookies()) == 2)
    first.worker.listen(echo)
    relay.replay(*cookies().values())
    await until(lambda: sum(each.data[3] == datagrams.ACCEPT for each in answers) >= 2)
    relay.drop_if = None
    await assert_served(await connecting)
    assert (len(first.worker.endpoints), len(second.worker.endpoints)) == (1, 0)


@pytest.mark.parametrize("victims", [[0], [4], [0, 1], [1, 0], [2, 0, 4]], ids=str)
@pytest.mark.costly
async def test_killed_workers_clients_are_told_and_the_steering_mends(
    port, make_worker, passed_on, victims
):
    listeners = [port.serve() for _ in range(5)]
    addresses = [each.worker.pack_address() for each in listeners]
    clients = await asyncio.gather(
        *(make_worker(keepalive="50ms").connect_address(each) for each in addresses)
    )
    await assert_served(*clients)
    for index in victims:
        kill(listeners[index].worker)
    for index in victims:
        assert "does not know this connection" in str(await clients[index].wait_closed())
    living = [ep for index, ep in enumerate(clients) if index not in victims]
    await assert_served(*living, *living)
    passed_on.clear()
    await assert_served(*living, await make_worker().connect(HOST, port.number))
    assert not passed_on


@pytest.mark.parametrize("told_by", ["icmp", "a notice"])
@pytest.mark.costly
async def test_each_worker_learns_that_its_client_is_gone(port, make_worker, told_by):
    listeners, worker = [port.serve(keepalive="20ms") for _ in range(4)], make_worker()
    await connect_to_each(worker, port.number, listeners)
    crash(worker)
    if told_by == "a notice":
        make_worker(port=worker.port)
    await until(lambda: not any(each.worker.endpoints for each in listeners))


async def test_a_worker_on_a_shared_port_may_dial(port, make_worker):
    listener = make_worker().listen(echo)
    workers = [port.join() for _ in range(3)]
    await assert_served(*[await each.connect(HOST, listener.port) for each in workers])


async def test_both_must_ask_for_it(port, api, make_worker):
    with pytest.raises(aioucx.ConnectError, match="in use"):
        make_worker(port=port.join().port)
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        other.bind((HOST, 0))
        for number in make_worker().port, other.getsockname()[1]:
            with pytest.raises(aioucx.ConnectError, match="in use"):
                api.Worker(HOST, number, reuse_port=True)


async def test_a_note_without_the_secret_is_malformed(port):
    worker = port.join()
    note = notes.Note(worker._driver.socket.tag, 0, data=bytes(100), address=(HOST, 1))
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.sendto(datagrams.pack(notes.NOTE, 0, note.tag, body=b"short"), (HOST, port.number))
        peer.sendto(note._replace(data=b"").pack(bytes(16)), (HOST, port.number))
    await until(lambda: worker.stats().malformed_drops == 2)


async def test_a_read_of_many_datagrams_makes_one_note_for_each_worker(port, passed_on):
    workers = [port.join() for _ in range(3)]
    tags = [each._driver.socket.tag for each in workers]
    joined = b"".join(datagrams.pack(datagrams.ABORT, 0, tag) for tag in tags * 100)
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.sendto(joined, (HOST, port.number))
    await until(lambda: [each.stats().stale_epoch_drops for each in workers] == [100] * 3)
    assert sorted(note.tag for note in passed_on) == tags[1:]


async def test_the_last_to_leave_leaves_no_file_or_descriptor(port, monkeypatch, tmp_path):
    monkeypatch.setattr("aioucx.net.roster.PARENT", tmp_path)
    before = set(os.listdir("/proc/self/fd"))
    workers = [port.join() for _ in range(2)]
    [file] = tmp_path.glob("*/*")
    assert not (file.stat().st_mode | file.parent.stat().st_mode) & 0o077
    for each in workers:
        await each.close()
    assert not file.exists()
    assert len(os.listdir("/proc/self/fd")) <= len(before)


async def test_a_directory_that_others_can_reach_is_refused(port, monkeypatch, tmp_path):
    monkeypatch.setattr("aioucx.net.roster.PARENT", tmp_path)
    (directory := tmp_path / f"aioucx-{os.geteuid()}-0").mkdir()
    directory.chmod(0o777)
    with pytest.raises(aioucx.UnsupportedError, match="this user's alone"):
        port.join()


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs chown")
@pytest.mark.parametrize("kind", ["directory", "file", "link"])
async def test_another_user_cannot_take_the_directory(
    port, make_worker, monkeypatch, tmp_path, kind
):
    monkeypatch.setattr("aioucx.net.roster.PARENT", tmp_path)
    (target := tmp_path / "target").mkdir(0o700)
    taken = tmp_path / f"aioucx-{os.geteuid()}-0"
    {"directory": taken.mkdir, "file": taken.touch, "link": lambda: taken.symlink_to(target)}[
        kind
    ]()
    os.lchown(taken, 12345, 12345)
    first = port.serve()
    assert not [*target.iterdir(), *taken.glob("*")]
    taken.rename(tmp_path / "gone")
    await connect_to_each(make_worker(), port.number, [first, port.serve()])


@pytest.mark.parametrize(
    "content",
    [None, b"", b"\5" * 30, b"\2\0\0" * 200, b"\xff" * 999],
    ids=["as left", "empty", "short", "no tags", "long"],
)
async def test_a_file_that_a_crash_has_left_is_taken_over(
    port, make_worker, monkeypatch, tmp_path, passed_on, content
):
    monkeypatch.setattr("aioucx.net.roster.PARENT", tmp_path)
    for each in [port.join() for _ in range(3)]:
        kill(each)
        each._driver.join()  # a thread that polls the socket keeps it bound
    [file] = tmp_path.glob("*/*")
    if content is not None:
        file.write_bytes(content)
    listeners = [port.serve() for _ in range(2)]
    await assert_served(*await connect_to_each(make_worker(), port.number, listeners))
    assert listeners[0].worker._driver.socket.table().members == bytes([1, 2])


async def test_workers_outlive_the_removal_of_their_file(port, make_worker, monkeypatch, tmp_path):
    monkeypatch.setattr("aioucx.net.roster.PARENT", tmp_path)
    leaving, staying = port.serve(), port.serve()
    [file] = tmp_path.glob("*/*")
    file.unlink()
    with pytest.raises(aioucx.ConnectError, match="in use"):
        port.join()
    await leaving.worker.close()
    await assert_served(await make_worker().connect(HOST, port.number))
    await staying.worker.close()
    await assert_served(await make_worker().connect(HOST, port.serve().port))


async def test_a_worker_that_fails_to_start_leaves_the_roster(port, monkeypatch):
    def fail(address):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    first = port.join()._driver.socket
    monkeypatch.setattr("aioucx.net.udp.owners_for", fail)
    with pytest.raises(aioucx.ConnectError, match="open files"):
        port.join()
    assert not first.has_sibling(first.tag + 1)


async def test_a_kernel_that_ignores_the_steering_is_refused(port, monkeypatch):
    monkeypatch.setattr("aioucx.net.steering.attach", lambda *_: None)
    with pytest.raises(aioucx.UnsupportedError, match="SO_ATTACH_REUSEPORT_CBPF"):
        port.join()


@pytest.mark.costly
async def test_a_crowd_of_endpoints_to_one_worker_does_not_relax_the_watch_on_another(
    port, make_worker, monkeypatch
):
    monkeypatch.setattr("aioucx.engine.keepalive_group.MAX_WATCHERS", 1)
    monkeypatch.setattr("aioucx.transport.liveness.RELAXED_FACTOR", 10**6)
    old, worker = port.serve(keepalive=1000), make_worker(keepalive="20ms", peer_timeout=10**6)
    watcher = await worker.connect(HOST, port.number)
    new = port.serve(keepalive=1000)
    old.close()
    ep = await worker.connect(HOST, port.number)
    await until(lambda: new.worker.endpoints)
    for each in ep, *new.worker.endpoints, ep:  # so that nothing but a keepalive is left to send
        await each.flush()
    await until(lambda: not ep._connection.epoch.send_stream.window.batches)
    await until(lambda: ep._connection.epoch.receive_stream.ack_at == math.inf)
    kill(new.worker)
    await until(lambda: ep.closed)
    assert "does not know this connection" in str(await ep.wait_closed())
    await assert_served(watcher)
