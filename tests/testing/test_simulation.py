"""What `simulate` gives a program: time, hosts, faults, and an error when it hangs."""

import asyncio
import errno
import time

import pytest

import aioucx
import aioucx.sync
from aioucx import rpc
from aioucx.testing import HangError, simulate

A, B = "10.0.0.1", "10.0.0.2"


def now():
    return asyncio.get_running_loop().time()


async def echo(ep):
    async for message in ep:
        await ep.send(message.data, tag=message.tag)


async def serve(net, host=A, bound=None, handler=echo):
    with net.host(host):
        return await aioucx.listen(handler, bound or host, 9000)


async def ask(ep, data=b"ping"):
    await ep.send(data)
    return (await ep.recv()).data


def test_messages_survive_every_fault_and_the_faults_are_counted():
    async def program(net):
        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            for size in [0, 1, 3000, 300_000] * 3:
                data = net.random.randbytes(size)
                assert await ask(ep, data) == data
        return net.stats()

    stats = simulate(program, loss="5%", duplicate="5%", reorder="5%", delay="20ms")
    assert min(stats.lost, stats.duplicated, stats.reordered) > 10
    assert stats.received > stats.lost * 10 < stats.forwarded


def test_a_round_trip_takes_twice_the_delay_and_configure_changes_it():
    async def program(net):
        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            for delay in (0.02, 0.03):
                net.configure(delay=delay)
                began = now()
                await ask(ep)
                assert now() - began == pytest.approx(2 * delay, abs=0.001)

    simulate(program, delay="20ms")


def test_an_idle_hour_passes_and_the_connection_lives():
    async def program(net):
        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            began = now()
            await asyncio.sleep(3600)
            assert now() - began == pytest.approx(3600, abs=0.001)
            return await ask(ep)

    assert simulate(program) == b"ping"


@pytest.mark.parametrize("busy", ["sleep(0)", "send", "clock"])
def test_a_task_that_never_waits_does_not_freeze_time(busy):
    async def program(net):
        async def drain(ep):
            async for _ in ep:
                pass

        async with await serve(net, handler=drain), await aioucx.connect(A, 9000) as ep:
            timer, end = asyncio.create_task(asyncio.sleep(0.005)), now() + 0.005
            while now() < end if busy == "clock" else not timer.done():
                if busy != "clock":
                    await (ep.send(b"") if busy == "send" else asyncio.sleep(0))
            await timer

    simulate(program, max_time=1)


def test_a_partition_cuts_only_the_hosts_that_it_names():
    async def program(net):
        async def answers(ep):
            asking = asyncio.create_task(ask(ep))
            await asyncio.sleep(1)
            answered = asking.done()
            net.heal()
            await asking
            return answered

        async with await serve(net), await aioucx.connect(A, 9000) as ours:
            with net.host(B):
                theirs = await aioucx.connect(A, 9000)
            with net.host(A):
                local = await aioucx.connect(A, 9000)
            async with theirs, local:
                for cut, cut_off in [
                    ((B, A), [theirs]),
                    ((A,), [ours, theirs]),
                    ((), [ours, theirs, local]),
                ]:
                    for ep in (ours, theirs, local):
                        net.partition(*cut)
                        assert await answers(ep) == (ep not in cut_off)

    simulate(program)


def test_a_crash_is_silent_cancels_the_hosts_tasks_and_frees_its_ports(capfd):
    async def program(net):
        listener = await serve(net)
        with net.host(A):
            task = asyncio.create_task(asyncio.sleep(1000))
        ep = await aioucx.connect(A, 9000)
        await ask(ep)
        net.crash(A)
        began = now()
        with pytest.raises(aioucx.PeerLostError):
            await ep.recv()
        assert now() - began == pytest.approx(aioucx.Config().peer_timeout, rel=0.2)
        assert task.cancelled()
        assert listener.worker.closed
        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            assert await ask(ep) == b"ping"

    simulate(program)
    assert capfd.readouterr().err == ""


def test_what_a_crashed_task_does_on_its_way_out_reaches_nobody():
    async def program(net):
        async def stubborn():
            try:
                await asyncio.sleep(1000)
            finally:
                await aioucx.connect(B, 9000)

        async with await serve(net, B):
            with net.host(A):
                task = asyncio.create_task(stubborn())
                await asyncio.sleep(1)
                net.crash(A)
                with pytest.raises(aioucx.ConnectError):
                    await task
                assert net.stats().received == 0
                async with await aioucx.connect(B, 9000) as ep:  # the block is on the new host
                    assert await ask(ep) == b"ping"

    simulate(program)


@pytest.mark.parametrize(
    ("host", "bound", "dialled"),
    [
        (A, "127.0.0.1", "localhost"),
        (A, "::1", "localhost"),
        (A, "0.0.0.0", "127.0.0.2"),
        (A, "0.0.0.0", A),
        (A, "::", A),
        ("fd00::1", "::", "fd00::1"),
    ],
)
def test_each_host_has_its_own_addresses(host, bound, dialled):
    async def program(net):
        async with await serve(net, host, bound):
            with net.host(host):
                async with await aioucx.connect(dialled, 9000) as ep:
                    assert await ask(ep) == b"ping"
                with pytest.raises(aioucx.ConnectError) as in_use:
                    aioucx.Worker(bound, 9000)
            with pytest.raises(aioucx.ConnectError) as refused:
                await aioucx.connect("127.0.0.1", 9000)
            with pytest.raises(aioucx.ConnectError, match=r"inside `with net\.host") as foreign:
                aioucx.Worker(host)
        return [each.value.errno for each in (in_use, refused, foreign)]

    assert simulate(program) == [errno.EADDRINUSE, errno.ECONNREFUSED, errno.EADDRNOTAVAIL]


def test_a_name_is_waited_for_and_its_addresses_are_tried_in_turn():
    async def program(net):
        async with await serve(net):
            with pytest.raises(aioucx.ConnectError, match="unknown host 'shop'"):
                await aioucx.connect("shop", 9000)
            dialing = asyncio.create_task(aioucx.connect("shop", 9000, wait=True))
            await asyncio.sleep(2)
            net.names["Shop"] = [B, A]
            async with await dialing as ep:
                return ep.peer_address

    assert simulate(program) == (A, 9000)


def test_datagrams_can_be_dropped_recorded_and_replayed():
    async def program(net):
        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            net.drop_if = lambda packet: packet.destination == (A, 9000)
            with net.record() as recording:
                await ep.send(b"late")
                await asyncio.sleep(0.5)
            net.replay(*recording)
            assert (await ep.recv()).data == b"late"
            net.drop_if = None
            assert net.stats().replayed == len(recording) >= net.stats().filtered > 0

    simulate(program)


@pytest.mark.parametrize("sender", [A, "192.0.2.1"])
def test_an_exception_in_drop_if_ends_the_simulation(sender):
    async def program(net):
        def drop_if(packet):
            assert packet.host != sender, "a wrong packet"

        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            net.drop_if = drop_if
            await ask(ep)

    with pytest.raises(AssertionError, match="a wrong packet"):
        simulate(program)


def test_a_hang_is_an_error_that_shows_the_tasks_the_workers_and_the_seed():
    async def program(net):
        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            await ep.recv(tag=7)

    with pytest.raises(HangError, match="15 virtual minutes") as caught:
        simulate(program, seed=12)
    for part in (f"Worker on {A}:9000", "recv(tag=0x7)", f"A task of {A} is in echo"):
        assert part in str(caught.value)
    assert "seed=12" in caught.value.__notes__[0]


def test_a_task_that_is_only_a_long_sleep_does_not_hang():
    async def program(net):
        return await asyncio.gather(asyncio.sleep(2000, "a"), asyncio.sleep(3000, "b"))

    assert simulate(program) == ["a", "b"]


def test_a_stream_that_sleeps_long_does_not_hang_and_one_that_hangs_is_shown():
    async def rows():
        await asyncio.sleep(1200)
        yield "late"
        await asyncio.Event().wait()

    async def program(net):
        server = await rpc.serve({"rows": rows})
        async with server, rpc.Client("127.0.0.1", server.port) as client:
            async for row in client.stream("rows"):
                seen.append(row)

    seen = []
    with pytest.raises(HangError, match=r"(?s)15 virtual minutes.*<locals>\.rows"):
        simulate(program)
    assert seen == ["late"]


def test_a_program_that_only_exchanges_messages_does_not_hang_until_max_time():
    async def program(net):
        async with await serve(net), await aioucx.connect(A, 9000) as ep:
            while True:
                await ask(ep)

    with pytest.raises(HangError, match="max_time"):
        simulate(program, delay=1, max_time=1200)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_what_is_left_open_is_closed_and_delivers():
    async def program(net):
        listener = await serve(net)
        ep = await aioucx.connect(A, 9000)
        return listener.worker, ep, asyncio.create_task(ep.recv())

    worker, ep, task = simulate(program, loss="10%")
    assert worker.closed
    assert ep.closed
    assert task.cancelled()


def test_work_for_threads_runs_at_once_and_the_blocking_api_is_refused():
    async def program(net):
        began = now()
        await asyncio.to_thread(time.sleep, 0.01)
        assert now() - began < 0.001
        with pytest.raises(aioucx.UnsupportedError):
            await asyncio.to_thread(aioucx.sync.Worker)
        async with await serve(net):
            config = aioucx.Config(progress="thread")
            async with await aioucx.connect(A, 9000, config=config) as ep:
                return await ask(ep)

    assert simulate(program) == b"ping"


def test_a_task_group_cancels_its_tasks_in_one_order():
    async def program(net):
        async def child(number):
            try:
                await asyncio.sleep(1)
            finally:
                order.append(number)

        order = []
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.5), asyncio.TaskGroup() as group:
                for number in range(20):
                    group.create_task(child(number))
        return order

    assert simulate(program) == list(range(20))


@pytest.mark.parametrize("setting", [{"los": 0}, {"loss": 5}, {"max_time": 0}, {"max_time": "x"}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(aioucx.ConfigError, match=next(iter(setting))):
        simulate(asyncio.sleep, **setting)


def test_a_seed_that_could_not_repeat_a_run_is_refused():
    with pytest.raises(TypeError, match="seed must be an integer"):
        simulate(asyncio.sleep, seed=None)


@pytest.mark.parametrize("address", ["shop", "127.0.0.1", B, "192.0.2.1"])
def test_only_a_host_that_was_started_can_crash(address):
    async def program(net):
        net.crash(address)

    with pytest.raises(ValueError, match=address):
        simulate(program)


@pytest.mark.parametrize("hosts", [(B,), (A, B), (B, A), (A, A)])
def test_a_partition_that_would_cut_nothing_is_refused(hosts):
    async def program(net):
        async with await serve(net):
            net.partition(*hosts)

    with pytest.raises(ValueError, match=f"no host {B}|from itself"):
        simulate(program)
