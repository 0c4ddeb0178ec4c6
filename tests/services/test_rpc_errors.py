"""Whatever goes wrong in a call is told to its caller, and disturbs no other."""

import asyncio
import functools
import logging

import pytest

import aioucx
from aioucx import objects, rpc
from aioucx.rpc import wire
from aioucx.services import dialing, messages
from tests.aio.waiting import started, until
from tests.services.test_rpc import Gate, add, count, echo
from tests.services.ways import each_way

DEEP = functools.reduce(lambda inner, _: [inner], range(2000), 0)


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


async def fail(kind):
    raise {
        "key": KeyError("secret_key"),
        "cancel": asyncio.CancelledError(),
        "lost": aioucx.PeerLostError("of a third party"),
        "long": ValueError("\udc80" + "x" * 10**6),
        "unprintable": UnprintableError(),
    }[kind]


METHODS = {
    "add": add,
    "echo": echo,
    "count": count,
    "fail": fail,
    "object": object,
    "deep": lambda: DEEP,
    "bytes": bytes,
}
REMOTE_ERRORS = [
    (("nothing",), "LookupError", "no method 'nothing'", False),
    (("__class__",), "LookupError", "no method", False),
    (("add", 1, 2, 3), "TypeError", "positional arguments", False),
    (("count", 1), "TypeError", r"use stream\(\)", False),
    (("echo", bytes(60_000)), "TruncatedError", "does not fit in 50000", False),
    (("echo", bytes(5_000_000)), "TruncatedError", "does not fit in 50000", False),
    (("fail", "key"), "KeyError", "^KeyError: 'secret_key'$", True),
    (("fail", "cancel"), "CancelledError", "^CancelledError$", True),
    (("fail", "lost"), "PeerLostError", "third party", True),
    (("fail", "long"), "ValueError", r"\\udc80x{4095}$", True),
    (("fail", "unprintable"), "UnprintableError", "cannot be shown", True),
    (("object",), "TypeError", "serialize 'object'", True),
    (("deep",), "ValueError", "recursion limit", True),
]


@each_way
async def test_each_error_reaches_its_caller_alone_and_a_traceback_only_the_log(
    network, caplog, monkeypatch
):
    # The log stays out of the test's report, in which xdist cannot carry a lone surrogate.
    monkeypatch.setattr(logging.getLogger("aioucx"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("aioucx"), "propagate", False)
    gate = Gate()
    config = aioucx.Config(max_message_size=50_000)
    server = await network.server(METHODS | {"gate": gate}, config=config)
    client = await network.client(server.port, max_message_size=80_000)
    bystander = await started(client.call("gate", "unharmed"))
    for call, type_name, text, logged in REMOTE_ERRORS:
        caplog.clear()
        with pytest.raises(rpc.RemoteError, match=text) as caught:
            await client.call(*call)
        assert caught.value.type_name == type_name
        assert "Traceback" not in caught.value.text
        assert ("Traceback" in caplog.text) == logged, call[0]
    for call, error, text in [
        (("echo", object()), TypeError, "serialize 'object'"),
        (("echo", DEEP), ValueError, "recursion limit"),
        ((7,), TypeError, "must be a str"),
        (("bytes", 90_000), aioucx.TruncatedError, "does not fit in 80000"),
    ]:
        with pytest.raises(error, match=text):
            await client.call(*call)
    with pytest.raises(rpc.RemoteError, match=r"use call\(\)"):
        await anext(client.stream("add", 1))
    with pytest.raises(aioucx.TruncatedError):
        await anext(client.stream("count", 100, 90_000))
    gate.opened.set()
    assert await bystander == "unharmed"


def request(*fields, header=b""):
    return b"".join([*objects.encode(fields), header])


async def greeted(network, server):
    endpoint = await network.raw(server.port)
    await dialing.greet(endpoint, wire.HELLO, None, wire.WELCOME, wire.NAME)
    return endpoint


@each_way
async def test_a_malformed_call_is_answered_with_the_cause(network):
    endpoint = await greeted(network, await network.server(METHODS))
    bodies = [
        b"\xc1",
        b"\x01",
        b"\x93\x01\x90\x80",
        b"\x91" * 5000 + b"\x01",
        b"\xdd\xff\xff\xff\xff",
    ]
    for number, body in enumerate(bodies):
        await endpoint.send(body, wire.CALL | number)
        type_name, text, *_ = await endpoint.recv_obj(wire.REPLY | number)
        assert (type_name, text[:16]) == ("DecodeError", "the call is not ")
    await endpoint.send(request("add", [1], {1: 2}), wire.CALL)
    assert (await endpoint.recv_obj(wire.REPLY))[:2] == ["TypeError", "keywords must be strings"]
    sound = wire.Header(None, {}, 0, None, [])
    flaws = [
        {"time_left": "soon"},
        {"time_left": float("nan")},
        {"metadata": {1: 2}},
        {"metadata": "text"},
        {"size": -1},
        {"read_ahead": 0},
        {"uploads": [5]},
        {"uploads": [None]},
    ]
    for header in b"\xff\xff", b"\xc1\x01\x00", *(sound._replace(**each).pack() for each in flaws):
        await endpoint.send(request("add", [1], {}, header=header), wire.CALL | wire.HEADER_BIT)
        assert (await endpoint.recv_obj(wire.REPLY))[0] == "DecodeError", header
    await endpoint.send(request("add", [1], {"b": 2}), wire.CALL | 99)
    assert await endpoint.recv_obj(wire.REPLY | 99) == [3]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ([5], "expected RPC version 2"),
        ([wire.CALL, wire.CALL], "the number of another"),
        ([wire.CALL | number for number in range(8)], "max_calls=1"),
    ],
)
async def test_a_client_that_breaks_the_rules_is_told_why_and_dropped(network, tags, cause):
    gate = Gate()
    server = await network.server(METHODS | {"gate": gate}, max_calls=1)
    endpoint = await greeted(network, server)
    for tag in tags:
        await endpoint.send(request("gate", [tag], {}), tag)
    assert cause in (await endpoint.recv(messages.REFUSED)).data.decode()
    await endpoint.wait_closed()
    assert gate.cancelled == gate.entered
    assert await (await network.client(server.port)).call("add", 1) == 1


async def test_a_client_that_never_greets_is_dropped(network):
    server = await network.server({}, config=aioucx.Config(connect_timeout=0.05))
    endpoint = await network.raw(server.port)
    assert b"no greeting" in (await endpoint.recv(messages.REFUSED)).data
    await until(lambda: endpoint.closed)


async def test_the_wrong_kind_of_server_is_named(network, make_worker):
    with pytest.raises(aioucx.ConnectError, match=r"serves publish and subscribe .* speaks RPC"):
        await (await network.client((await network.publisher()).port)).call("add")
    with pytest.raises(aioucx.ConnectError, match=r"serves RPC version 2, .* speaks publish"):
        await network.subscribe((await network.server({})).port)
    silent = make_worker().listen(auto_accept=True)
    with pytest.raises(aioucx.ConnectError, match="does not answer"):
        await (await network.client(silent.port, connect_timeout=0.2)).call("add")


async def test_a_malformed_reply_fails_its_call_alone(network, make_worker):
    async def serve(endpoint):
        await endpoint.recv()
        await endpoint.send_obj(8, wire.WELCOME)
        async for call in endpoint:
            if call.tag == wire.HELLO:
                await endpoint.send(b"", wire.WELCOME)
            else:
                _, [reply], _ = objects.decode(call.data)
                await endpoint.send(reply, wire.REPLY | call.tag & messages.NUMBER_BITS)

    client = await network.client(make_worker().listen(serve).port)
    for reply in b"", b"\xc1", b"\x07", b"\x03", b"\x92\x01\x02":
        with pytest.raises(aioucx.DecodeError, match="the server's reply is"):
            await client.call("say", reply)
    assert await client.call("say", b"\x91\x07") == 7


async def test_wrong_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="map names to functions"):
        await rpc.serve([add])
    with pytest.raises(TypeError, match="'add' to 5"):
        await rpc.serve({"add": 5})
    with pytest.raises(aioucx.ConfigError, match="max_calls=0"):
        await rpc.serve({}, max_calls=0)
    with pytest.raises(TypeError, match="config must be"):
        rpc.Client("127.0.0.1", 1, config={})
