"""`Listener.shutdown` answers all that was asked, however the server is written."""

import asyncio
import itertools

import pytest

import aioucx
from aioucx.engine.lifecycle import shutdown
from aioucx.testing import Relay
from tests.aio.hardship import RENDEZVOUS, SIZES, TIGHT_BUDGET
from tests.aio.messages import payload, until_lost
from tests.aio.waiting import cancel, started, until
from tests.base.servers import (
    answers,
    ask,
    echo,
    echo_in_a_task_group,
    echo_until_an_error,
    held_by,
)

HOST = "127.0.0.1"


async def refused(ep):
    """Return when the peer's request to stop has come."""
    await until(lambda: ep._connection.refusal is not None)


@pytest.mark.usefixtures("each_loop")
@pytest.mark.parametrize("handler", [echo, echo_until_an_error, echo_in_a_task_group])
async def test_a_slow_handler_answers_every_request(api, handler, caplog):
    gate = asyncio.Event()
    listener = await api.listen(held_by(gate, handler))
    async with await api.connect(HOST, listener.port) as ep:
        await ask(ep)
        stopping = await started(listener.shutdown())
        await refused(ep)
        gate.set()
        assert await answers(ep) == [0, 1, 2]
        await stopping
    assert listener.worker.closed
    assert not caplog.records


async def test_new_sends_and_new_clients_are_refused(api, make_worker):
    gate, worker = asyncio.Event(), make_worker()
    listener = make_worker().listen(held_by(gate))
    ep = await worker.connect(HOST, listener.port)
    stopping = await started(listener.shutdown())
    await refused(ep)
    sends = [ep.send, ep.send_sync, ep.send_obj, ep.stream_send]
    if api is aioucx:
        sends.append(lambda data: ep.send_am(1, data))
    for send in sends:
        with pytest.raises(aioucx.EndpointClosedError, match="shutting down"):
            await send(b"late")
    with pytest.raises(aioucx.ConnectError, match="not listening"):
        await worker.connect(HOST, listener.port)
    gate.set()
    await stopping
    assert await answers(ep) == []


@pytest.mark.parametrize(
    ("faults", "settings"),
    [
        ({"delay": "60ms"}, {}),
        ({"loss": "10%", "duplicate": "5%", "reorder": "10%"}, {"mtu": 9000}),
        ({}, {"recv_budget": 4 * TIGHT_BUDGET}),
        ({"loss": "3%"}, {"flow_control": "window", "fc_wnd_size": 4}),
        ({}, {"flow_control": "none", "rx_queue_len": 2}),
    ],
    ids=["far", "lossy", "tight", "window", "none"],
)
@pytest.mark.costly
async def test_each_send_that_returned_is_answered_in_full_flow(
    make_worker, cleanup, caplog, faults, settings
):
    async def talk(ep):
        async def send_all():
            with pytest.raises(aioucx.EndpointClosedError):
                for tag in itertools.count():
                    await ep.send(payload(sizes[tag % len(sizes)]), tag)
                    sent.append(tag)

        sent = []
        sender = asyncio.create_task(send_all())
        async for message in ep:
            assert message.data == payload(sizes[message.tag % len(sizes)])
            got.setdefault(ep, []).append(message.tag)
            enough.set()
        await sender
        assert got.get(ep, []) == sent

    got, enough = {}, asyncio.Event()
    sizes, threshold = ((0, 1500, 3000), 2000) if "delay" in faults else (SIZES, RENDEZVOUS)
    settings = settings | {"rndv_thresh": threshold}
    listener = make_worker(**settings).listen(echo)
    relay = await cleanup.enter_async_context(Relay(HOST, listener.port, **faults))
    worker = make_worker(**settings)
    clients = await asyncio.gather(*(worker.connect(HOST, relay.port) for _ in range(3)))
    talks = asyncio.gather(*map(talk, clients))
    await enough.wait()
    await listener.shutdown(grace=30)
    await talks
    assert not [each for each in caplog.messages if "stalled" not in each]


async def test_a_reply_may_take_as_long_as_the_grace_allows(make_worker, cleanup, monkeypatch):
    monkeypatch.setattr("aioucx.engine.lifecycle.jobs.GRACE", 0.01)
    gate = asyncio.Event()
    listener = make_worker().listen(held_by(gate, echo_until_an_error))
    relay = await cleanup.enter_async_context(Relay(HOST, listener.port))
    ep = await make_worker().connect(HOST, relay.port)
    await ask(ep)
    stopping = await started(listener.shutdown())
    await until(lambda: listener.worker.endpoints[0]._connection.has_eof)
    relay.drop_if = lambda _: True
    gate.set()
    await asyncio.wait([stopping], timeout=0.1)
    relay.drop_if = None
    assert await answers(ep) == [0, 1, 2]
    await stopping


async def test_a_stream_is_read_to_its_end_and_answered(make_worker):
    async def count(ep):
        total = 0
        while chunk := await ep.stream_recv(1000):
            total += len(chunk)
        await ep.send_obj(total)

    listener = make_worker().listen(count)
    ep = await make_worker().connect(HOST, listener.port)
    await ep.stream_send(bytes(12345))
    await listener.shutdown()
    assert await ep.recv_obj() == 12345


@pytest.mark.parametrize("grace", [0, 0.05, "50ms"])
async def test_what_outlasts_the_grace_is_aborted_with_a_warning(api, make_worker, caplog, grace):
    async def hang(ep):
        try:
            await asyncio.Future()
        finally:
            cancelled.append(ep)

    cancelled, worker = [], make_worker()
    listener = make_worker().listen(hang)
    clients = [await worker.connect(HOST, listener.port) for _ in range(2)]
    await listener.shutdown(grace)
    assert len(cancelled) == (2 if api is aioucx else 0)  # threads are left behind
    for ep in clients:
        with pytest.raises(aioucx.PeerLostError):
            await ep.recv()
    assert [each.count for each in caplog.records if "outlast" in each.message] == [2]


@pytest.mark.costly
async def test_a_frozen_client_holds_up_no_other(make_worker, cleanup, caplog):
    listener = make_worker().listen(echo)
    relay = await cleanup.enter_async_context(Relay(HOST, listener.port))
    await make_worker().connect(HOST, relay.port)
    healthy = await make_worker().connect(HOST, listener.port)
    relay.drop_if = lambda _: True
    await ask(healthy)
    await listener.shutdown(0.3)
    assert await answers(healthy) == [0, 1, 2]
    assert [each.count for each in caplog.records if "outlast" in each.message] == [1]


async def test_a_bad_grace_is_refused_and_stops_nothing(make_worker):
    listener = make_worker().listen(echo)
    for grace in -1, "soon", float("nan"):
        with pytest.raises(ValueError, match="grace"):
            await listener.shutdown(grace)
    await make_worker().connect(HOST, listener.port)


@pytest.mark.parametrize("resetter", ["client", "server"])
@pytest.mark.parametrize("request_lost", [False, True])
async def test_the_request_to_stop_outlasts_a_reset(
    make_worker, cleanup, caplog, resetter, request_lost
):
    async def serve(ep):
        await gate.wait()
        try:
            await echo(ep)
        except aioucx.EndpointResetError:
            await echo(ep)
        await ep.send(b"", 99)

    gate = asyncio.Event()
    listener = make_worker().listen(serve)
    relay = await cleanup.enter_async_context(Relay(HOST, listener.port))
    client = await make_worker().connect(HOST, relay.port)
    (server,) = listener.worker.endpoints
    await ask(client)
    relay.drop_if = lambda _: request_lost
    stopping = await started(listener.shutdown())
    await (until(lambda: relay.stats().filtered) if request_lost else refused(client))
    relay.drop_if = None
    await (client if resetter == "client" else server).reset()
    if resetter == "server":
        with pytest.raises(aioucx.EndpointResetError):
            await client.recv()
    gate.set()
    assert await answers(client) == [99]
    await stopping
    assert not caplog.records


async def test_cancelling_it_only_stops_the_waiting(make_worker):
    gate = asyncio.Event()
    listener = make_worker().listen(held_by(gate))
    ep = await make_worker().connect(HOST, listener.port)
    await ask(ep)
    assert await cancel(await started(listener.shutdown()))
    gate.set()
    assert await answers(ep) == [0, 1, 2]


@pytest.mark.parametrize("waits_in", ["serve_forever", "accept", "the block's end"])
async def test_the_main_task_does_not_cut_anothers_shutdown_short(api, make_worker, waits_in):
    async def serve():
        async with listener:
            if waits_in == "accept":
                while True:
                    tasks.append(asyncio.create_task(serve_and_close(await listener.accept())))
            await (listener.serve_forever() if waits_in == "serve_forever" else leave.wait())

    async def serve_and_close(ep):
        async with ep:
            await held_by(gate)(ep)

    gate, leave, tasks = asyncio.Event(), asyncio.Event(), []
    listener = await api.listen(None if waits_in == "accept" else held_by(gate))
    main = await started(serve())
    ep = await make_worker().connect(HOST, listener.port)
    await ask(ep)
    stopping = await started(listener.shutdown())  # as a signal's handler would
    leave.set()
    await refused(ep)
    gate.set()
    assert await answers(ep) == [0, 1, 2]
    await stopping
    await asyncio.gather(main, *tasks, return_exceptions=waits_in == "accept")


@pytest.mark.parametrize(
    "active",
    [False, pytest.param(True, marks=pytest.mark.only_asyncio)],
    ids=["handlers", "active-message-handlers"],
)
async def test_handlers_may_shut_their_own_listener_down(make_worker, caplog, active):
    async def stop(ep):
        await both.wait()
        await listener.shutdown()
        await ep.send(b"", 7)

    both, worker = asyncio.Barrier(2), make_worker()
    if active:
        worker.set_am_handler(1, lambda message: stop(message.endpoint))
    listener = worker.listen(echo if active else stop)
    clients = [await make_worker().connect(HOST, listener.port) for _ in range(2)]
    for ep in clients * active:
        await ep.send_am(1)
    assert [await answers(ep) for ep in clients] == [[7], [7]]
    assert not caplog.records


async def test_it_waits_for_the_program_to_close_what_it_accepted(make_worker, caplog):
    listener = make_worker().listen()
    accepted, waiting = [await make_worker().connect(HOST, listener.port) for _ in range(2)]
    servers = [await listener.accept()]
    await asyncio.gather(ask(accepted), ask(waiting))
    stopping = await started(listener.shutdown())
    servers.append(await listener.accept())
    for server in servers:
        async with server:
            await echo(server)
    await stopping
    assert await answers(accepted) == await answers(waiting) == [0, 1, 2]
    assert not caplog.records


async def test_an_idle_endpoint_that_nobody_accepted_is_closed(make_worker, monkeypatch, caplog):
    monkeypatch.setattr(shutdown, "ANSWER_TIME", 0.01)
    listener = make_worker().listen()
    ep = await make_worker().connect(HOST, listener.port)
    await listener.shutdown()
    assert await until_lost(ep, "before it accepted the connection") == []
    assert "outlast" not in caplog.text


async def test_a_loop_over_the_workers_receive_answers_everything(make_worker):
    async def serve():
        while True:
            message = await worker.recv()
            await asyncio.sleep(2 * shutdown.LOOK_INTERVAL)
            await message.endpoint.send(b"", message.tag)

    worker = make_worker()
    listener = worker.listen(auto_accept=True)
    ep = await make_worker().connect(HOST, listener.port)
    await ask(ep)
    reader = await started(serve())
    await listener.shutdown()
    assert await answers(ep) == [0, 1, 2]
    await cancel(reader)


async def test_a_slow_loop_over_messages_answers_while_another_is_idle(make_worker, monkeypatch):
    async def serve():
        async for message in worker.messages():
            await gate.wait()
            await message.endpoint.send(b"", message.tag)

    monkeypatch.setattr(shutdown, "ANSWER_TIME", 0.01)
    gate, worker = asyncio.Event(), make_worker()
    listener = worker.listen(auto_accept=True)
    readers = asyncio.gather(serve(), serve())
    ep = await make_worker().connect(HOST, listener.port)
    await ask(ep, 1)
    stopping = await started(listener.shutdown())
    await asyncio.wait([stopping], timeout=0.1)
    gate.set()
    assert await answers(ep) == [0]
    await stopping
    await worker.close()
    await readers


async def test_it_waits_for_a_sink_to_read_what_departed_peers_left(api, make_worker):
    async def sink():
        async for message in worker.messages():
            await asyncio.sleep(shutdown.LOOK_INTERVAL)
            stored.append(message.tag)

    stored = []
    async with api.Worker() as worker:
        listener = worker.listen(auto_accept=True)
        async with await make_worker().connect(HOST, listener.port) as ep:
            await ask(ep, 5)
        await until(lambda: not worker.endpoints)
        reader = await started(sink())
        await listener.shutdown()
        assert stored == list(range(5))
    await reader


async def test_what_departed_peers_left_stays_for_a_later_reader(
    api, make_worker, monkeypatch, caplog
):
    monkeypatch.setattr(shutdown, "ANSWER_TIME", 0.01)
    listener = await api.listen(auto_accept=True)
    async with await make_worker().connect(HOST, listener.port) as ep:
        await ask(ep)
    await until(lambda: not listener.worker.endpoints)
    await listener.shutdown(grace=None)
    assert await answers(listener.worker.messages()) == [0, 1, 2]
    assert not caplog.records


async def test_a_reader_may_shut_down_from_inside_its_loop(api, make_worker, caplog, monkeypatch):
    monkeypatch.setattr(shutdown, "ANSWER_TIME", 0.01)
    listener = await api.listen(auto_accept=True)
    ep = await make_worker().connect(HOST, listener.port)
    await ask(ep, 1)
    async for message in listener.worker.messages():
        await message.endpoint.send(b"", 7)
        await listener.shutdown(grace=None)
    assert await answers(ep) == [7]
    assert not caplog.records


async def test_several_loops_over_messages_answer_all_that_was_asked(make_worker):
    async def serve():
        async for message in worker.messages():
            await asyncio.sleep(0.02)
            await message.endpoint.send(b"", message.tag)

    worker = make_worker()
    listener = worker.listen(auto_accept=True)
    readers = [await started(serve()) for _ in range(4)]
    ep = await make_worker().connect(HOST, listener.port)
    await ask(ep)
    await listener.shutdown()
    assert sorted(await answers(ep)) == [0, 1, 2]
    await asyncio.gather(worker.close(), *readers)


async def test_it_waits_for_receives_to_take_what_departed_peers_left(make_worker):
    async def sink():
        for _ in range(5):
            await asyncio.sleep(0.02)
            stored.append((await worker.recv()).tag)

    stored, worker = [], make_worker()
    listener = worker.listen(auto_accept=True)
    async with await make_worker().connect(HOST, listener.port) as ep:
        await ask(ep, 5)
    await until(lambda: not worker.endpoints)
    reader = await started(sink())
    await listener.shutdown()
    await worker.close()
    await reader
    assert stored == list(range(5))
