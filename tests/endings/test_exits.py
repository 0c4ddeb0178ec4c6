"""The manual's table of the ways in which a program can end, each in a real process."""

import signal
import threading

import pytest

import aioucx
from tests.endings.apis import numbered, read_to_end

CLEAN = None
EXITED = "exited without closing the endpoint"
GONE = "its port is closed"
METHODS = ["fork", "spawn", "forkserver"]


def check(end, says):
    if says is CLEAN:
        assert type(end) is aioucx.EndpointClosedError
    else:
        assert type(end) is aioucx.PeerLostError
        assert says in str(end)
        assert "secret" not in str(end)


@pytest.fixture
def run_producer(api, peer, start, make_relay):
    """At a round trip of 10 ms, so that most messages still wait when their sends have returned."""

    def run(way, count=200, size=0, options=(), **faults):
        listener = peer.listen()
        relay = make_relay(listener.port, delay="5ms", **faults)
        process = start("exits", api.name, way, relay.port, count, size, options=options)
        messages, end = read_to_end(listener.accept(timeout=30))
        assert messages[:count] == numbered(count, size)
        _, stderr = process.communicate(timeout=30)
        assert "may be lost" not in stderr
        return end, process.returncode, stderr

    return run


@pytest.mark.parametrize(
    ("way", "status", "says"),
    [
        ("close", 0, CLEAN),
        ("eof", 0, CLEAN),
        ("leave_block", 0, CLEAN),
        ("exit_0_in_block", 0, CLEAN),
        ("exit_1_in_block", 1, "raised SystemExit"),
        ("raise_in_block", 1, "raised ValueError"),
        ("sigterm_with_handler", 143, "raised SystemExit"),
        ("unclosed", 0, EXITED),
        ("raise_unclosed", 1, EXITED),
        ("drop", 0, "dropped the endpoint without closing it"),
        ("abort", 0, "out of paper"),
        ("late_thread", 0, EXITED),
        ("late_close", 0, CLEAN),
        ("first_use_in_hook", 0, EXITED),
        ("first_use_in_thread", 0, EXITED),
        ("busy_daemon", 0, EXITED),
        *[(f"stopped_loop:{method}", 0, EXITED) for method in METHODS],
    ],
)
def test_the_peer_gets_all_that_was_sent_and_then_learns_how_it_ended(
    run_producer, way, status, says
):
    end, returncode, stderr = run_producer(way)
    check(end, says)
    assert returncode == status
    assert stderr == "" or way.startswith("raise")


@pytest.mark.parametrize("way", ["ctrl_c_in_block", "sigterm_as_ctrl_c"])
def test_ctrl_c_delivers_and_is_no_clean_end(api, run_producer, way):
    end, returncode, _ = run_producer(way)
    check(end, "was cancelled" if api.name == "asyncio" else "raised KeyboardInterrupt")
    assert returncode == -signal.SIGINT


@pytest.mark.parametrize("api", ["asyncio"], indirect=True)
@pytest.mark.parametrize("way", ["stopped_loop", "closed_loop", "daemon_loop"])
def test_an_exit_delivers_whatever_became_of_the_loop(run_producer, way):
    end, returncode, stderr = run_producer(way)
    check(end, EXITED)
    assert (returncode, stderr) == (0, "")


def test_an_exit_delivers_though_its_warning_is_an_error(run_producer):
    end, _, stderr = run_producer("unclosed", options=["-Werror"])
    check(end, EXITED)
    assert "ResourceWarning: unclosed aioucx worker" in stderr


@pytest.mark.parametrize("way", ["late_hook", "late_thread:fork", "first_use_in_thread:fork"])
def test_a_send_after_the_exit_hook_delivers_before_it_returns(api, peer, start, make_relay, way):
    listener = peer.listen()
    relay = make_relay(listener.port, delay="5ms", loss="5%")
    process = start("exits", api.name, way, relay.port, 20, 0)
    assert process.communicate(timeout=30) == ("", "")
    endpoint = listener.accept(timeout=0)
    assert [endpoint.recv(timeout=0).data for _ in range(20)] == numbered(20)


@pytest.mark.parametrize("way", ["sigterm", "sigkill", "os_exit", "pool_terminate"])
def test_after_a_kill_the_peer_reads_what_had_arrived(api, peer, start, way):
    listener = peer.listen()
    start("exits", api.name, way, listener.port, 200, 0).wait(30)
    messages, end = read_to_end(listener.accept(timeout=0))
    assert messages == numbered(200)
    check(end, GONE)


@pytest.mark.slow
@pytest.mark.parametrize("max_size", [1472, None])
def test_an_exit_outlasts_the_grace_while_the_peer_takes_data(run_producer, max_size):
    link = {"bandwidth": "1 Mbit/s", "max_size": max_size}
    end, returncode, stderr = run_producer("unclosed", 1000, 1000, **link)
    check(end, EXITED)
    assert (returncode, stderr) == (0, "")


@pytest.fixture
def cut_off(api, peer, start, make_relay):
    """A program whose sends have returned, and whose peer has been out of reach since before."""

    def run(way, grace):
        relay = make_relay(peer.listen().port)
        process = start("exits", api.name, way, relay.port, 3, 0)
        assert process.stdout.readline() == "connected\n"
        repeated, seen = threading.Event(), []

        def drop(datagram):
            seen.append(datagram)
            if len(seen) > 20:  # by now it repeats itself, so it is in its exit
                repeated.set()
            return True

        relay.drop_if = drop
        print(grace, file=process.stdin, flush=True)
        assert process.stdout.readline() == "sent\n"
        return process, repeated

    return run


def test_an_exit_gives_up_a_peer_that_takes_nothing_and_logs_the_loss(cut_off):
    process, _ = cut_off("when_told", 0.1)
    _, stderr = process.communicate(timeout=30)
    assert stderr.count("messages may be lost") == 1
    assert "accepted no data for 0.1 s" in stderr


def test_a_second_ctrl_c_ends_the_delivery_and_logs_the_loss(cut_off):
    process, repeated = cut_off("ctrl_c_when_told", 600)
    assert repeated.wait(30)
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=30)
    assert stderr.count("messages may be lost") == 1


@pytest.mark.slow
@pytest.mark.parametrize("api", ["asyncio"], indirect=True)
def test_an_exit_logs_the_loss_if_a_daemon_thread_blocks_the_loop(api, peer, start):
    process = start("exits", api.name, "blocked_daemon", peer.listen().port, 200, 0)
    assert "the worker's loop was blocked" in process.communicate(timeout=30)[1]
