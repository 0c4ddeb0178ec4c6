"""Finalisers, signal handlers and callbacks that call aioucx never harm the worker."""

import contextlib
import gc
import queue
import re
import sys
import threading

import pytest

import aioucx
from aioucx import sync
from tests.endings.apis import HOST, read_to_end


def echo(endpoint):
    for message in endpoint:
        endpoint.send(message.data, message.tag)


@pytest.mark.parametrize("seeds", [8, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["finaliser", "signal"])
def test_calls_that_break_in_at_seeded_points_do_no_harm(api, peer, start, kind, seeds):
    process = start("intruder", api.name, kind, peer.listen(echo).port, seeds)
    stdout, stderr = process.communicate(timeout=100)
    from_abort = re.compile(r"messages may be lost cause='the endpoint to \S+ is closed'.*\n")
    assert (process.returncode, from_abort.sub("", stderr)) == (0, "")
    assert "ended" in stdout
    assert "refused" in stdout or seeds < 200  # a few seeds may never land in the engine


@pytest.mark.parametrize("api", ["sync"], indirect=True)  # a loop would swallow the exception
def test_a_handler_that_raises_gives_right_data_or_an_error(api, peer, start):
    process = start("intruder", api.name, "raising", peer.listen(echo).port, 20)
    stdout, stderr = process.communicate(timeout=100)
    assert (process.returncode, stdout) == (0, "raised\n"), stderr


@pytest.mark.parametrize("call", ["send", "recv", "irecv", "probe", "send_eof"])
def test_the_call_after_a_command_that_was_cut_short_says_that_the_worker_failed(peer, call):
    endpoint = sync.connect(HOST, peer.listen().port)
    with endpoint._driver.lock:
        endpoint._guard.enter()  # as if a signal handler had raised on the next line
    with pytest.raises(aioucx.PeerLostError, match="the worker failed"):
        getattr(endpoint, call)(*[b"lost"] * (call == "send"))


def test_inside_the_engine_endings_are_queued_and_other_calls_refused(peer):
    listener = peer.listen()
    with sync.Worker() as worker:
        endpoint, other = (worker.connect(HOST, listener.port) for _ in range(2))
        receiving = other.irecv()

        def intrude():
            assert not endpoint.try_send(b"lost")
            for call in endpoint.recv, endpoint.irecv, endpoint.flush, worker.probe, worker.recv:
                with pytest.raises(RuntimeError, match="has interrupted aioucx"):
                    call()
            endpoint.close()
            receiving.cancel()
            assert not endpoint.closed
            assert not receiving.done()

        with worker._driver.lock:
            worker._guard.run(intrude)
        messages, end = read_to_end(listener.accept())
        assert (messages, type(end)) == ([], aioucx.EndpointClosedError)
        other.flush()
        assert receiving.cancelled()


def test_a_collected_generator_that_holds_an_endpoint_delivers_and_ends_uncleanly(peer):
    def produce():
        with sync.connect(HOST, listener.port) as endpoint:
            yield endpoint.send(b"first")

    listener, cycle = peer.listen(), [produce()]
    next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.collect()
    messages, end = read_to_end(listener.accept())
    assert (messages, type(end)) == ([b"first"], aioucx.PeerLostError)
    assert "was cancelled" in str(end)


def test_finalisers_on_threads_that_a_worker_starts_do_not_deadlock_it(peer):
    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            if not stop.is_set():
                callers.add(threading.get_ident())
                with contextlib.suppress(RuntimeError):
                    server.probe()
                Garbage()

    stop, callers, thresholds = threading.Event(), set(), gc.get_threshold()
    with sync.Worker() as server:
        port = server.listen(echo, screen=lambda address: None).port
        Garbage()
        gc.set_threshold(1, 1000, 1000)
        try:
            for _ in range(5):
                with peer.connect(HOST, port, timeout=20) as endpoint:
                    endpoint.send(b"hello")
                    assert endpoint.recv(timeout=20).data == b"hello"
        finally:
            stop.set()
            gc.set_threshold(*thresholds)
    assert len(callers) > 1


def test_an_exit_in_a_future_s_callback_is_reported_and_later_ones_run(peer, caplog):
    listener, results = peer.listen(), queue.SimpleQueue()
    with sync.connect(HOST, listener.port) as endpoint:
        endpoint.irecv().add_done_callback(lambda _: sys.exit(3))
        endpoint.irecv().add_done_callback(lambda future: results.put(future.result().data))
        sender = listener.accept()
        sender.send(b"first")
        sender.send(b"second")
        assert results.get(timeout=20) == b"second"
    assert "a callback failed" in caplog.text
    assert "SystemExit" in caplog.text
