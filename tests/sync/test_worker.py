"""Blocking workers and listeners: their threads, time-outs, signals and exits."""

import gc
import logging
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import aioucx
from aioucx import sync
from tests.aio.waiting import TIMEOUT, block_until


def echo(endpoint):
    for message in endpoint:
        endpoint.send(message.data, message.tag)


@pytest.fixture
def start(stack):
    """`start(name, *arguments)` runs a part of `programs/scenes.py`."""

    def start(*arguments):
        command = sys.executable, "-u", Path(__file__).parent / "programs/scenes.py", *arguments
        pipe = subprocess.PIPE
        process = subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    return start


def test_private_workers_end_with_their_last_user_and_leave_no_thread():
    before = set(threading.enumerate())
    with sync.listen(echo) as listener, sync.connect("localhost", listener.port) as endpoint:
        endpoint.send(b"hello")
        assert endpoint.recv().data == b"hello"
    assert listener.worker.closed and endpoint.worker.closed
    assert set(threading.enumerate()) <= before


def test_each_handler_has_a_thread_of_its_own(make_worker):
    meeting = threading.Barrier(3, timeout=TIMEOUT)
    with sync.listen(lambda endpoint: endpoint.send_obj(meeting.wait())) as listener:
        clients = [make_worker().connect("127.0.0.1", listener.port) for _ in range(3)]
        assert {client.recv_obj() for client in clients} == {0, 1, 2}
        assert all(list(client) == [] for client in clients)


def test_an_async_handler_is_refused():
    async def handler(_): ...

    with pytest.raises(TypeError, match="plain function"):
        sync.listen(handler)


def test_screens_and_log_handlers_may_block_without_stopping_data(make_worker, caplog):
    caplog.set_level(logging.INFO, "aioucx")
    worker, first = make_worker(), []

    def screen(_):
        if first:
            first[0].send(b"meanwhile")
            first[0].flush()
            return "one is enough"

    worker.listen(screen=screen, auto_accept=True)
    first.append(make_worker().connect("127.0.0.1", worker.port))
    with pytest.raises(aioucx.ConnectError, match="one is enough"):
        make_worker().connect("127.0.0.1", worker.port)
    assert worker.recv().data == b"meanwhile"
    block_until(lambda: "refused" in caplog.text)
    assert all(record.threadName.endswith("callbacks") for record in caplog.records)


def test_accept_times_out_loses_nobody_and_ends_with_the_listener(make_worker, aside):
    listener = make_worker().listen()
    with pytest.raises(TimeoutError):
        listener.accept(timeout=0.01)
    assert make_worker().connect("127.0.0.1", listener.port).uid == listener.accept().uid
    accepting, serving = aside(listener.accept), aside(listener.serve_forever)
    block_until(lambda: len(listener._driver._idlers) == 2)
    listener.close()
    assert isinstance(accepting.exception(), aioucx.EndpointClosedError) and not serving.result()


def test_a_time_out_ends_the_wait_for_a_listener(make_worker):
    with pytest.raises(TimeoutError):
        sync.connect("localhost", make_worker().port, wait=True, timeout=0.03)


def test_a_worker_s_messages_end_with_its_peers_and_outlive_a_time_out(make_worker):
    sink = make_worker()
    messages = sink.messages(peers=2, timeout=0.01)
    with pytest.raises(TimeoutError):
        next(messages)
    for tag in 1, 2:
        with make_worker().connect_address(sink.pack_address()) as endpoint:
            endpoint.send(b"", tag)
    assert [message.tag for message in messages] == [1, 2]


@pytest.mark.parametrize("wait", [sync.Listener.serve_forever, repr])
def test_a_shutdown_in_another_thread_is_not_cut_short_by_leaving_with(make_worker, aside, wait):
    def answer(endpoint):
        block_until(lambda: listener._state.is_closed)
        time.sleep(0.05)
        echo(endpoint)

    with make_worker().listen(answer) as listener:
        client = make_worker().connect("127.0.0.1", listener.port)
        client.send(b"asked")
        aside(listener.shutdown)
        block_until(lambda: listener._state.is_closed)
        wait(listener)
    assert [message.data for message in client] == [b"asked"]


def test_serve_forever_outlasts_new_clients_and_leaves_the_driving_to_others(make_worker, aside):
    listener = make_worker().listen()
    serving = aside(listener.serve_forever)
    block_until(lambda: listener._driver._idlers)
    for _ in range(2):
        assert make_worker().connect("127.0.0.1", listener.port).uid == listener.accept().uid
        block_until(lambda: listener._driver._idlers)
    assert not (serving.done() or listener._driver._leader)


@pytest.mark.parametrize(
    "end",
    [
        lambda _, endpoint: endpoint.close(),
        lambda listener, _: listener.worker.close(),
        lambda listener, _: listener.shutdown(),
    ],
)
def test_an_ending_that_breaks_into_a_command_is_clean_all_the_same(make_worker, end):
    accepted = queue.Queue()
    listener = make_worker().listen(lambda endpoint: (accepted.put(endpoint), echo(endpoint)))
    client, server = make_worker().connect("127.0.0.1", listener.port), accepted.get()
    server.send(b"last words")
    server._driver.run_cleanup(end, listener, server)  # as a signal handler or a finaliser may
    assert [message.data for message in client] == [b"last words"]


def test_data_moves_while_a_signal_handler_holds_up_the_caller_that_drove(make_worker, start):
    listener = make_worker().listen()
    process, endpoint = start("linger_in_a_signal_handler", listener.port), listener.accept()
    assert process.stdout.readline() == "lingering\n"
    endpoint.send_sync(b"meanwhile", timeout=TIMEOUT)
    assert process.communicate("\n") == ("meanwhile\n", None)


def test_a_dropped_worker_warns_and_still_delivers(make_worker):
    listener = make_worker().listen()
    with pytest.warns(ResourceWarning):
        sync.connect("127.0.0.1", listener.port).send(b"last words")
        gc.collect()
    endpoint = listener.accept()
    assert endpoint.recv().data == b"last words"
    with pytest.raises(aioucx.PeerLostError, match="dropped the endpoint"):
        endpoint.recv()


def test_a_program_that_ends_without_closing_still_delivers(make_worker, start):
    listener = make_worker().listen()
    process = start("leave", listener.port)
    endpoint = listener.accept()
    assert {len(endpoint.recv().data) for _ in range(1000)} == {5000} and process.wait() == 0
    with pytest.raises(aioucx.PeerLostError, match="exited without closing"):
        endpoint.recv()


def test_ctrl_c_cancels_a_wait_and_a_signal_handler_may_close(make_worker, start):
    listener = make_worker().listen()
    process, endpoint = start("interrupt", listener.port), listener.accept()
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    endpoint.send(b"not lost")
    assert [process.stdout.readline() for _ in range(2)] == ["not lost\n", "waiting\n"]
    process.terminate()
    assert list(endpoint) == [] and process.stdout.read() == "closed\n" and process.wait() == 0


def test_a_forked_child_is_refused_even_if_the_lock_was_held(make_worker, start):
    listener = make_worker().listen()
    process = start("fork", listener.port)
    assert [message.data for message in listener.accept()] == [b"parent"]
    assert process.stdout.read() == "ForkedError\n" * 3 and process.wait() == 0
