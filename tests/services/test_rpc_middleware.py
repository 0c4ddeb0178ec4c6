"""Middleware on either side, and exceptions that keep their class."""

import asyncio

import pytest

import aioucx
from aioucx import rpc
from tests.services.test_rpc import add, count


class NotFoundError(LookupError):
    pass


class NoSuchFruitError(NotFoundError):
    pass


class OddError(Exception):
    def __init__(self, *, item):
        super().__init__(f"no {item}")


def noting(name, notes):
    async def middleware(call, proceed):
        notes.append(f"{name} enters {call.method}")
        try:
            return await proceed()
        finally:
            notes.append(f"{name} leaves")

    return middleware


async def test_middleware_nests_around_a_call_and_around_a_whole_stream(network):
    notes = []

    async def items():
        yield notes.append("runs")
        yield await asyncio.sleep(0)

    methods = {"note": lambda: notes.append("runs"), "items": items}
    server = await network.server(methods, middleware=[noting(name, notes) for name in "cd"])
    client = await network.client(server.port, middleware=[noting(name, notes) for name in "ab"])
    await client.call("note")
    assert [item async for item in client.stream("items")] == [None, None]
    assert notes == [
        note
        for method in ("note", "items")
        for note in (
            *(f"{name} enters {method}" for name in "abcd"),
            "runs",
            *(f"{name} leaves" for name in "dcba"),
        )
    ]


async def test_a_clients_middleware_changes_the_metadata_of_its_call_alone(network):
    async def stamp(call, proceed):
        call.metadata["stamps"].append(call.method)
        assert call.endpoint is None
        return [await proceed(), call.endpoint.peer_address[1]]

    server = await network.server({"metadata": lambda: rpc.context().metadata})
    view = (await network.client(server.port, middleware=[stamp])).options(metadata={"stamps": []})
    for _ in range(2):
        assert await view.call("metadata") == [{"stamps": ["metadata"]}, server.port]


async def test_middleware_that_raises_or_spoils_the_metadata_fails_that_call_alone(network, caplog):
    async def at_client(call, proceed):
        if call.metadata.get("fault") == "client":
            raise KeyError("at the client")
        if call.metadata.get("fault") == "metadata":
            call.metadata["bad"] = object()
        return await proceed()

    async def at_server(call, proceed):
        if call.metadata.get("fault") == "server":
            raise KeyError("at the server")
        if call.metadata.get("fault") == "twice":
            await proceed()
        return await proceed()

    server = await network.server({"add": add, "count": count}, middleware=[at_server])
    client = await network.client(server.port, middleware=[at_client])
    for fault, error, cause in [
        ("client", KeyError, "at the client"),
        ("metadata", TypeError, "metadata cannot be encoded"),
        ("server", rpc.RemoteError, "at the server"),
        ("twice", rpc.RemoteError, "only once"),
    ]:
        view = client.options(metadata={"fault": fault})
        with pytest.raises(error, match=cause):
            await view.call("add", 1)
        with pytest.raises(error, match=cause):
            await anext(view.stream("count", 0))
        assert await client.call("add", 1) == 1
    assert "at the server" in caplog.text


async def test_a_clients_middleware_may_repeat_a_call_but_not_a_stream_that_has_begun(network):
    attempts = iter([KeyError(), "second"])

    def flaky():
        if isinstance(outcome := next(attempts), Exception):
            raise outcome
        return outcome

    async def broken():
        yield 1
        raise KeyError

    async def retry(call, proceed):
        try:
            return await proceed()
        except rpc.RemoteError:
            return await proceed()

    server = await network.server({"flaky": flaky, "broken": broken}, errors=[KeyError])
    client = await network.client(server.port, middleware=[retry])
    assert await client.call("flaky") == "second"
    stream = client.stream("broken")
    assert await anext(stream) == 1
    with pytest.raises(RuntimeError, match="cannot proceed again"):
        await anext(stream)


async def test_middleware_sees_a_time_out_and_cannot_outlast_it(network):
    seen = []

    async def linger(call, proceed):
        try:
            await proceed()
        except TimeoutError:
            seen.append(call.method)
        await asyncio.Future()

    server = await network.server({"hang": asyncio.Future})
    with pytest.raises(TimeoutError):
        await (
            (await network.client(server.port, middleware=[linger]))
            .options(timeout=0.05)
            .call("hang")
        )
    assert seen == ["hang"]


async def test_an_exception_is_raised_as_the_nearest_class_that_the_client_lists(network, caplog):
    cases = [
        (NoSuchFruitError("plum", 3), NotFoundError, ("plum", 3)),
        (KeyError("key"), LookupError, ("key",)),
        (NotFoundError(Ellipsis), NotFoundError, ("Ellipsis",)),
        (OddError(item="tea"), OddError, ("no tea",)),
        (FileNotFoundError(2, "gone"), OSError, (2, "gone")),
        (ValueError("other"), rpc.RemoteError, ("ValueError", "other")),
    ]

    def fail(index):
        raise cases[index][0]

    async def items(index):
        yield fail(index)

    server = await network.server({"fail": fail, "items": items}, errors=[NotFoundError])
    listed = [LookupError, NotFoundError, OddError, OSError]
    client = await network.client(server.port, errors=listed)
    for index, (raised, kind, args) in enumerate(cases):
        caplog.clear()
        for call in client.call("fail", index), anext(client.stream("items", index)):
            with pytest.raises(kind) as caught:
                await call
            assert (type(caught.value), caught.value.args) == (kind, args)
        assert bool(caplog.records) != isinstance(raised, NotFoundError)


class StockError(Exception):
    def __init__(self, item, *, left=0):
        super().__init__(f"no {item}")
        self.item, self.left = item, left


async def test_a_listed_error_keeps_the_public_attributes_that_can_travel(network):
    async def buy():
        error = StockError("tea", left=3)
        vars(error).update(lock=object(), large=bytes(20_000), _secret=1, add_note=1, shop="x")
        raise error

    server = await network.server({"buy": buy}, errors=[StockError])
    client = await network.client(server.port, errors=[StockError])
    with pytest.raises(StockError, match=r"^no tea$") as caught:
        await client.call("buy")
    assert vars(caught.value) == {"item": "tea", "left": 3, "shop": "x"}


async def test_listing_a_built_in_base_exposes_no_attributes(network):
    async def buy():
        raise StockError("tea", left=3)

    server = await network.server({"buy": buy}, errors=[Exception])
    client = await network.client(server.port, errors=[Exception])
    with pytest.raises(Exception, match=r"^no tea$") as caught:
        await client.call("buy")
    assert vars(caught.value) == {}


async def test_the_servers_own_errors_never_take_a_listed_class(network):
    client = await network.client((await network.server({"add": add})).port, errors=[Exception])
    with pytest.raises(rpc.UnknownMethodError):
        await client.call("subtract")
    with pytest.raises(rpc.RemoteError, match="TypeError"):
        await client.call("add")


async def test_bad_lists_are_refused_at_once():
    namesake = type("KeyError", (Exception,), {})
    for options, error, cause in [
        ({"errors": [aioucx.PeerLostError]}, TypeError, "cannot hold PeerLostError"),
        ({"errors": [StopAsyncIteration]}, TypeError, "cannot hold"),
        ({"errors": [SystemExit]}, TypeError, "subclasses of Exception"),
        ({"errors": KeyError}, TypeError, "must be a list"),
        ({"errors": [KeyError, namesake]}, ValueError, "two classes"),
        ({"middleware": add}, TypeError, "must be a list"),
        ({"middleware": ["log"]}, TypeError, "must be a list"),
    ]:
        with pytest.raises(error, match=cause):
            rpc.Client("127.0.0.1", 9, **options)
        with pytest.raises(error, match=cause):
            await rpc.serve({}, **options)
