import asyncio
import logging
import ssl
import struct
from random import Random

import psutil
import pytest

import aioucx
from aioucx import ConfigError, ConnectError
from aioucx.engine.tls import handshakes
from aioucx.testing import Direction, Relay
from aioucx.wire import datagrams
from tests.aio.messages import LARGE, payload, transfer
from tests.aio.waiting import started, until
from tests.certificates import client_context, issue, key_file, long_chain, server_context

HOST = "127.0.0.1"

pytestmark = pytest.mark.without_tls


def trusting(path):
    context = ssl.create_default_context(cafile=path)
    context.check_hostname = False
    return context


# What the server and the client are given, and the reason in the client's error.
REFUSALS = {
    "no TLS at the client": (lambda: {"ssl": server_context()}, dict, "it requires TLS"),
    "no TLS at the server": (dict, lambda: {"ssl": client_context()}, "it does not use TLS"),
    "no key file at the client": (lambda: {"key_file": key_file()}, dict, "it requires TLS"),
    "no key file at the server": (dict, lambda: {"key_file": key_file()}, "it does not use TLS"),
    "another key file": (
        lambda: {"key_file": key_file()},
        lambda: {"key_file": key_file("other")},
        "the same valid key_file",
    ),
    "a client that trusts the key file but lacks it": (
        lambda: {"key_file": key_file()},
        lambda: {"ssl": trusting(key_file()), "server_hostname": ""},
        "it requires a client certificate",
    ),
    "an unknown authority": (
        lambda: {"ssl": server_context(issue(by="theirs"))},
        lambda: {"ssl": client_context()},
        "certificate is not accepted: unable to get local issuer",
    ),
    "the system's authorities": (
        lambda: {"ssl": server_context()},
        lambda: {"ssl": True},
        "certificate is not accepted: unable to get local issuer",
    ),
    "an expired certificate": (
        lambda: {"ssl": server_context(issue(expired=True))},
        lambda: {"ssl": client_context()},
        "certificate has expired",
    ),
    "a wrong name": (
        lambda: {"ssl": server_context()},
        lambda: {"ssl": client_context(), "server_hostname": "other.example"},
        "not valid for 'other.example'",
    ),
    "a certificate that does not name the host": (
        lambda: {"ssl": server_context(issue("other.example"))},
        lambda: {"ssl": client_context()},
        "not valid for '127.0.0.1'",
    ),
    "a missing client certificate": (
        lambda: {"ssl": server_context(clients=True)},
        lambda: {"ssl": client_context()},
        "it requires a client certificate",
    ),
    "a client of an unknown authority": (
        lambda: {"ssl": server_context(clients=True)},
        lambda: {"ssl": client_context(issue("client", by="theirs"))},
        "it does not know the authority behind our certificate",
    ),
    "an expired client certificate": (
        lambda: {"ssl": server_context(clients=True)},
        lambda: {"ssl": client_context(issue("client", expired=True))},
        "our certificate has expired",
    ),
}


@pytest.fixture
def secure_pair(make_worker):
    """`await secure_pair(server_context, client_context)` gives a client and a server."""

    async def make(server=None, client=None, **options):
        listener = make_worker().listen(ssl=server or server_context())
        worker = make_worker()
        near = await worker.connect(HOST, listener.port, ssl=client or client_context(), **options)
        return near, await listener.accept()

    return make


async def exchange(*ends):
    for sender, receiver in ends, ends[::-1]:
        await sender.send(b"hello", 7)
        assert (await receiver.recv(7)).data == b"hello"


def names_in(certificate):
    return [name for _, name in certificate["subjectAltName"]]


@pytest.mark.parametrize("packed", [False, True], ids=["by port", "by packed address"])
@pytest.mark.parametrize("case", REFUSALS)
async def test_who_does_not_belong_is_told_why_and_never_seen(make_worker, case, packed):
    theirs, ours, reason = REFUSALS[case]
    theirs, ours, handled = theirs(), ours(), []
    server = make_worker(key_file=theirs.pop("key_file", None))
    client = make_worker(key_file=ours.pop("key_file", None))
    if theirs or not packed:
        server.listen(handled.append, **theirs)
    reader = await started(anext(server.messages(peers=1)))
    with pytest.raises(ConnectError, match=reason):
        if packed:
            await client.connect_address(server.pack_address(), **ours)
        else:
            await client.connect(HOST, server.port, **ours)
    await until(lambda: server._engine.is_idle)
    assert not (handled or server.endpoints or client.endpoints or reader.done())
    assert client._engine.is_idle
    reader.cancel()


@pytest.mark.costly
@pytest.mark.parametrize("case", ["an expired certificate", "a missing client certificate"])
async def test_the_server_logs_why_a_handshake_failed(make_worker, caplog, case):
    caplog.set_level(logging.INFO, "aioucx")
    theirs, ours, _ = REFUSALS[case]
    listener = make_worker().listen(**theirs())
    with pytest.raises(ConnectError):
        await make_worker().connect(HOST, listener.port, **ours())
    await until(lambda: caplog.records)
    (record,) = caplog.records
    assert record.message.startswith("refused") and "certificate" in record.cause


async def test_the_shortcuts_take_contexts_as_asyncio_does(api, each_loop):
    async def echo(ep):
        async for message in ep:
            await ep.send(message.data)

    async with (
        await api.listen(echo, ssl=server_context(issue("localhost"))) as listener,
        await api.connect("localhost", listener.port, ssl=client_context()) as ep,
    ):
        await ep.send(b"hello")
        assert (await ep.recv()).data == b"hello"
        assert names_in(ep.peer_certificate) == ["localhost"]


async def test_a_client_may_wait_for_a_listener_with_tls(api, make_worker):
    server = make_worker()
    dial = await started(api.connect(HOST, server.port, ssl=client_context(), wait=True))
    await until(lambda: server._engine._admission._cookies._verdicts[:1] not in ([], [{}]))
    listener = server.listen(ssl=server_context())
    async with await dial as ep:
        await exchange(ep, await listener.accept())


async def test_the_peers_certificate_is_that_of_getpeercert(secure_pair, make_pair):
    client, server = await secure_pair(
        server_context(issue("server.example"), clients=True),
        client_context(issue("client.example")),
        server_hostname="server.example",
    )
    await client.reset()
    assert names_in(client.peer_certificate) == ["server.example"]
    await client.close()
    assert names_in(server.peer_certificate) == ["client.example"]
    assert (await secure_pair())[1].peer_certificate is None
    assert [end.peer_certificate for end in await make_pair()] == [None, None]
    for end in await make_pair(key_file=key_file()):
        assert end.peer_certificate["subject"] == ((("commonName", "cluster"),),)


async def test_a_key_file_lets_its_holders_in_by_packed_address(make_worker, monkeypatch):
    monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())
    server = make_worker()
    ep = await make_worker().connect_address(server.pack_address())
    await ep.send(b"hello")
    assert (await server.recv()).endpoint.peer_certificate == ep.peer_certificate != None  # noqa: E711


async def test_a_packed_address_still_needs_tls_once_the_listener_is_closed(make_worker):
    server, client = make_worker(), make_worker()
    server.listen(ssl=server_context()).close()
    with pytest.raises(ConnectError, match="it requires TLS"):
        await client.connect_address(server.pack_address())
    await client.connect_address(server.pack_address(), ssl=client_context())


async def test_the_callers_contexts_are_not_changed(secure_pair):
    def state(context):
        names = "minimum_version maximum_version options verify_mode verify_flags check_hostname"
        return [getattr(context, name) for name in (*names.split(), "num_tickets", "sni_callback")]

    contexts = server_context(), client_context()
    before = list(map(state, contexts))
    await exchange(*await secure_pair(*contexts))
    assert list(map(state, contexts)) == before


async def test_arguments_that_cannot_work_are_refused_at_once(api, make_worker):
    worker, keyed, old = make_worker(), make_worker(key_file=key_file()), client_context()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    for error, reason, who, options in [
        (ConfigError, "cannot be used together", keyed, {"ssl": client_context()}),
        (ConfigError, "needs TLS 1.3", worker, {"ssl": old}),
        (ConfigError, "a client cannot use this context", worker, {"ssl": server_context()}),
        (ConfigError, "only meaningful with ssl=", worker, {"server_hostname": "a"}),
        (ConfigError, "check_hostname", worker, {"ssl": client_context(), "server_hostname": ""}),
        (
            ConfigError,
            "server_hostname='.a'",
            worker,
            {"ssl": client_context(), "server_hostname": ".a"},
        ),
        (TypeError, "must be a str", worker, {"ssl": client_context(), "server_hostname": 1}),
        (TypeError, "SSLContext, not str", worker, {"ssl": key_file()}),
    ]:
        with pytest.raises(error, match=reason):
            await who.connect(HOST, worker.port, **options)
        with pytest.raises(error, match=reason):
            await api.connect(HOST, worker.port, config=who.config, **options)
    for error, reason, who, context in [
        (ConfigError, "cannot be used together", keyed, server_context()),
        (ConfigError, "server's context must not have check_hostname", worker, client_context()),
        (TypeError, "SSLContext, not bool", worker, True),
    ]:
        with pytest.raises(error, match=reason):
            who.listen(ssl=context)
        with pytest.raises(error, match=reason):
            await api.listen(config=who.config, ssl=context)


async def test_a_context_that_falls_back_to_an_older_tls_opens_nothing(make_worker):
    context = server_context()
    listener = make_worker().listen(ssl=context)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ConnectError, match=r"TLS 1\.3 is required"):
        await make_worker().connect(HOST, listener.port, ssl=client_context())
    assert not listener.worker.endpoints


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
async def test_a_contexts_callback_may_use_the_worker_or_raise(make_worker):
    context, server, client = server_context(issue("first.example")), make_worker(), make_worker()
    listener = server.listen(ssl=context)
    options = {"ssl": client_context(), "server_hostname": "first.example"}
    first = await client.connect(HOST, server.port, **options), await listener.accept()

    def choose(tls, name, _):
        assert first[1].try_send(name.encode())
        tls.context = {"second.example": server_context(issue(name))}[name]

    context.sni_callback = choose
    second = await client.connect(
        HOST, server.port, **options | {"server_hostname": "second.example"}
    )
    assert names_in(second.peer_certificate) == ["second.example"]
    with pytest.raises(ConnectError, match="it refused the TLS handshake"):
        await client.connect(HOST, server.port, **options | {"server_hostname": "third.example"})
    assert [(await first[0].recv()).data for _ in range(2)] == [b"second.example", b"third.example"]


async def test_the_screen_is_asked_once_and_the_backlog_holds(api, make_worker):
    screened, client, context = [], make_worker(), client_context()
    listener = make_worker(accept_backlog=3).listen(ssl=server_context(), screen=screened.append)
    dials = [client.connect(HOST, listener.port, ssl=context) for _ in range(8)]
    outcomes = await asyncio.gather(*dials, return_exceptions=True)
    assert sum("backlog is full" in str(each) for each in outcomes) == 5
    assert len(listener.worker.endpoints) == 3
    # Once the backlog is full nobody is screened, but a thread screens while others arrive.
    assert len(screened) == 3 if api is aioucx else 3 <= len(screened) <= 8


@pytest.mark.parametrize("ending", ["listener", "worker", "cancel"])
async def test_an_ending_in_mid_handshake_leaves_nothing(api, cleanup, ending):
    listener = await api.listen(ssl=server_context())
    relay = await cleanup.enter_async_context(Relay(HOST, listener.port))
    relay.drop_if = lambda each: each.data[3] & datagrams.KIND_MASK == datagrams.DATA
    engine = listener.worker._engine
    dial = await started(api.connect(relay.host, relay.port, ssl=client_context()))
    await until(lambda: relay.stats().filtered)
    if ending == "cancel":
        dial.cancel()
        await until(lambda: engine.is_idle)
    if ending == "worker":
        await listener.worker.close()
    listener.close()
    with pytest.raises(asyncio.CancelledError if ending == "cancel" else ConnectError):
        await dial
    assert listener.worker._driver.stopped


async def test_a_client_that_loses_its_place_in_a_crowd_tries_again(
    make_worker, cleanup, monkeypatch
):
    monkeypatch.setattr(handshakes, "MAX_UNFINISHED", 1)
    monkeypatch.setattr(handshakes, "SAFE_TIME", 0.05)
    server, client = make_worker(key_file=key_file()), make_worker(key_file=key_file())
    server.listen()
    relay = await cleanup.enter_async_context(Relay(HOST, server.port))
    relay.drop_if = lambda each: each.data[3] & datagrams.KIND_MASK == datagrams.DATA
    slow = await started(client.connect(relay.host, relay.port))
    await until(lambda: relay.stats().filtered)
    await client.connect(HOST, server.port)
    relay.drop_if = None
    await slow
    assert len(server.endpoints) == 2


@pytest.mark.parametrize("secure", [True, False])
async def test_a_recording_shows_no_payload_tag_or_key(make_relayed_pair, secure):
    client, server, relay = await make_relayed_pair(key_file=key_file() if secure else None)
    text, tag = b"for your eyes only", 0x1122334455667788
    region = server.worker.map_memory(bytearray(text))
    (key,) = server.worker._engine._context.domain.mappings
    for _ in range(2):
        with relay.record() as recording:
            for data in text, text * 20_000:
                await asyncio.gather(client.send(data, tag), server.recv(tag))
            await client.get(bytearray(len(text)), region.key)
            await server.reset()
            with pytest.raises(aioucx.EndpointResetError):
                await client.recv()
        seen = b"".join(each.data for each in recording)
        assert [each in seen for each in (text, struct.pack("<Q", tag), key)] == [not secure] * 3


@pytest.mark.costly
async def test_a_chain_of_8_kib_passes_with_a_fifth_lost(make_worker, cleanup):
    certificate = long_chain(8192)
    pems = certificate.cert_chain_pems
    assert sum(len(ssl.PEM_cert_to_DER_cert(pem.bytes().decode())) for pem in pems) > 8192
    listener = make_worker(mtu=1500).listen(ssl=server_context(certificate, clients=True))
    relay = await cleanup.enter_async_context(Relay(HOST, listener.port, loss="20%"))
    client, context = make_worker(), client_context(certificate)
    await asyncio.gather(*(client.connect(relay.host, relay.port, ssl=context) for _ in range(5)))
    assert len(listener.worker.endpoints) == 5 and relay.stats().lost


@pytest.mark.parametrize("max_size", [None, 1472])
@pytest.mark.costly
async def test_bursts_of_any_size_pass_a_faulty_relay_both_ways(make_worker, cleanup, max_size):
    faults = {"loss": "2%", "duplicate": "5%", "reorder": "5%", "max_size": max_size}
    listener = make_worker(key_file=key_file()).listen()
    relay = await cleanup.enter_async_context(Relay(HOST, listener.port, **faults))
    near = await make_worker(key_file=key_file()).connect(relay.host, relay.port)
    far, random = await listener.accept(), Random(0)

    async def send(endpoint, messages):
        for message in messages:
            await endpoint.send(message)

    async def check(endpoint, messages):
        for message in messages:
            assert (await endpoint.recv()).data == message

    for largest, count in (600_000, 4), (100, 500), (3000, 300), (20_000, 80), (70_000, 20):
        messages = [random.randbytes(random.randrange(largest)) for _ in range(count)]
        await asyncio.gather(*(act(end, messages) for end in (near, far) for act in (send, check)))
    assert relay.stats().lost and relay.stats().duplicated and relay.stats().reordered


async def test_damage_on_the_path_is_a_loss_and_never_wrong_data(make_relayed_pair):
    client, server, relay = await make_relayed_pair(key_file=key_file())

    def flip(each):
        if each.direction == Direction.TO_SERVER and len(each.data) > 200:
            relay.replay(
                type(each)(each.data[:-1] + bytes([each.data[-1] ^ 1]), each.direction, each.client)
            )
            return True

    await exchange(client, server)
    relay.drop_if = flip
    await client.send(bytes(300))
    with pytest.raises(aioucx.PeerLostError, match="a TLS record is damaged or forged"):
        await anext(server)
    assert isinstance(await client.wait_closed(), aioucx.PeerLostError)


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_10_000_abandoned_handshakes_leave_memory_flat(make_worker, cleanup, monkeypatch):
    """Each client sends its first flight, and is never heard of again."""
    monkeypatch.setattr(handshakes, "SAFE_TIME", 0)
    server, client = make_worker(key_file=key_file()), make_worker(key_file=key_file())
    server.listen()
    relay = await cleanup.enter_async_context(Relay(HOST, server.port))
    answered, sizes = asyncio.Event(), []
    signs_of_life = {datagrams.ABORT, datagrams.UNKNOWN, datagrams.PING}

    def kinds_in(bundle):
        while len(bundle) >= datagrams.HEADER_SIZE:
            _, length, kind, *_ = datagrams.HEADER.unpack_from(bundle)
            yield kind & datagrams.KIND_MASK
            bundle = bundle[max(length, datagrams.HEADER_SIZE) :]

    def drop(each):
        kinds = set(kinds_in(each.data))
        if datagrams.DATA in kinds and each.direction == Direction.TO_CLIENT:
            answered.set()
            return True
        return datagrams.DATA not in kinds and not kinds.isdisjoint(signs_of_life)

    relay.drop_if = drop
    for count in range(10_000):
        answered.clear()
        dial = await started(client.connect(relay.host, relay.port))
        await answered.wait()
        dial.cancel()
        if count % 1000 == 999:
            sizes.append(psutil.Process().memory_info().rss)
    assert len(server._engine._context.connections) == handshakes.MAX_UNFINISHED
    assert max(sizes) - sizes[1] < 10 * 2**20, sizes
    await client.connect(HOST, server.port)


async def test_the_shortcuts_take_a_host_name_and_a_clients_certificate(api):
    server = server_context(issue("server.example"), clients=True)
    options = {"ssl": client_context(issue("client.example")), "server_hostname": "server.example"}
    async with (
        await api.listen(
            lambda ep: ep.send_obj(names_in(ep.peer_certificate)), ssl=server
        ) as listener,
        await api.connect(HOST, listener.port, **options) as ep,
    ):
        assert await ep.recv_obj() == ["client.example"]


@pytest.mark.parametrize("packed", [False, True], ids=["by port", "by packed address"])
async def test_a_refusal_is_not_screened_or_waited_out_and_bars_no_later_try(make_worker, packed):
    server, client, screened = make_worker(), make_worker(), []
    server.listen(ssl=server_context(clients=True), screen=screened.append)

    def connect(**options):
        if packed:
            return client.connect_address(server.pack_address(), **options)
        return client.connect(HOST, server.port, wait=True, **options)

    for context, reason in (None, "requires TLS"), (client_context(), "a client certificate"):
        with pytest.raises(aioucx.TlsRefusedError, match=reason):
            await connect(ssl=context)
    assert not server.endpoints
    await (await connect(ssl=client_context(issue("client")))).send(b"hello")
    assert (await server.recv()).data == b"hello"
    assert len(screened) == 1  # only the client that TLS has accepted


async def test_a_key_file_covers_a_transfer(make_pair):
    client, server = await make_pair(key_file=key_file())
    assert await transfer(client, server, payload(LARGE)) == payload(LARGE)
    assert client.peer_certificate["subject"] == server.peer_certificate["subject"]
