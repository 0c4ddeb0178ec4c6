import asyncio
import socket
import time
from contextlib import ExitStack
from dataclasses import replace

import psutil
import pytest
import uvloop

from aioucx.errors import ConfigError, ConnectError
from aioucx.testing import Direction, Relay, RelayStats


@pytest.fixture
def udp():
    """Opens UDP sockets on loopback, and closes them after the test."""
    with ExitStack() as sockets:

        def open_socket(host="127.0.0.1", port=0):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            sock = sockets.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            sock.setblocking(False)
            sock.bind((host, port))
            return sock

        yield open_socket


def relay_to(server, **faults):
    return Relay(*server.getsockname()[:2], **faults)


def send(client, relay, *payloads):
    for payload in payloads:
        client.sendto(payload, (relay.host, relay.port))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


async def receive(sock):
    # uvloop has no `sock_recvfrom`.
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(sock.fileno(), readable.set)
    try:
        await asyncio.wait_for(readable.wait(), 10)
    finally:
        loop.remove_reader(sock.fileno())
    return sock.recvfrom(65535)


async def payloads(sock, count):
    return [(await receive(sock))[0] for _ in range(count)]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_each_client_gets_its_own_replies(udp, host, run):
    async def main():
        server = udp(host)
        clients = {b"x" * size: udp(host) for size in (0, 1, 1500, 65507)}
        async with relay_to(server, delay="1ms") as relay:
            for payload, client in clients.items():
                send(client, relay, payload)
            for _ in clients:
                server.sendto(*await receive(server))
            for payload, client in clients.items():
                data, source = await receive(client)
                assert (data, source[:2]) == (payload, (host, relay.port))
        assert relay.stats() == RelayStats(received=8, forwarded=8)

    run(main())


async def test_datagrams_are_lost_repeated_and_reordered_as_counted(udp):
    server = udp()
    async with relay_to(server, loss=0.2, duplicate=0.2, reorder=0.2, reorder_delay=0.1) as relay:
        send(udp(), relay, *(bytes([number]) for number in range(100)))
        await until(lambda: relay.stats().received == 100)
        stats = relay.stats()
        arrived = await payloads(server, 100 - stats.lost + stats.duplicated)
    assert 0 < stats.lost == 100 - len(set(arrived))
    assert len(arrived) > len(set(arrived))
    assert arrived != sorted(arrived)


async def test_delay_and_bandwidth_hold_datagrams_back_in_order(udp):
    server = udp()
    sent = [bytes([number]) * 1000 for number in range(5)]
    async with relay_to(server, delay="30ms", bandwidth="100 kB/s") as relay:
        start = time.monotonic()
        send(udp(), relay, *sent)
        assert await payloads(server, 5) == sent
    assert time.monotonic() - start >= 0.08


async def test_faults_change_while_it_runs(udp):
    server, client = udp(), udp()
    async with relay_to(server, loss=1) as relay:
        relay.configure(loss=0, max_size=4)
        send(client, relay, b"too long", b"fits")
        assert await payloads(server, 1) == [b"fits"]
    assert relay.stats().oversized == 1


async def test_a_partition_drops_both_ways_until_healed(udp):
    server, client = udp(), udp()
    async with relay_to(server) as relay:
        send(client, relay, b"before")
        _, source = await receive(server)
        relay.partition()
        send(client, relay, b"during")
        server.sendto(b"during", source)
        await until(lambda: relay.stats().partitioned == 2)
        relay.heal()
        send(client, relay, b"after")
        server.sendto(b"after", source)
        assert await payloads(server, 1) == await payloads(client, 1) == [b"after"]


async def test_a_filter_drops_by_direction_and_content(udp):
    def is_first_reply(datagram):
        return datagram.direction == Direction.TO_CLIENT and datagram.data == b"1"

    server, client = udp(), udp()
    async with relay_to(server, drop_if=is_first_reply) as relay:
        send(client, relay, b"1", b"2")
        for _ in range(2):
            server.sendto(*await receive(server))
        assert await payloads(client, 1) == [b"2"]
    assert relay.stats(Direction.TO_SERVER).filtered == 0
    assert relay.stats(Direction.TO_CLIENT).filtered == 1


async def test_a_recording_replays_from_the_same_addresses_past_every_fault(udp):
    server, client = udp(), udp()
    async with relay_to(server) as relay:
        with relay.record() as recording:
            send(client, relay, b"request")
            request = await receive(server)
            server.sendto(b"reply", request[1])
            reply = await receive(client)
        send(client, relay, b"not recorded")
        await receive(server)
        relay.partition()
        relay.replay(*recording)
        assert (await receive(server), await receive(client)) == (request, reply)
        assert relay.stats().replayed == 2
        relay.replay(replace(recording[0], data=bytes(70_000)))
        assert relay.stats().unsent == 1
    with pytest.raises(ValueError, match="closed"):
        relay.replay(*recording)


async def test_a_server_may_die_and_restart_without_the_client_hearing_of_it(udp):
    server, client = udp(), udp()
    address = server.getsockname()
    async with relay_to(server) as relay:
        client.connect((relay.host, relay.port))  # a connected socket would raise on ICMP
        client.send(b"first life")
        _, source = await receive(server)
        server.close()
        client.send(b"unheard")
        await until(lambda: relay.stats().forwarded == 2)
        server = udp(*address)
        client.send(b"second life")
        assert await receive(server) == (b"second life", source)


async def test_only_the_server_can_answer_a_client(udp):
    server, client = udp(), udp()
    async with relay_to(server) as relay:
        send(client, relay, b"hello")
        _, source = await receive(server)
        udp().sendto(b"stranger", source)
        server.sendto(b"server", source)
        assert await payloads(client, 1) == [b"server"]


async def test_leaving_closes_every_socket(udp):
    server, client = udp(), udp()
    before = psutil.Process().num_fds()
    async with relay_to(server, delay=60) as relay:
        send(client, relay, b"still in flight")
        await until(lambda: relay.stats().received == 1)
    assert psutil.Process().num_fds() == before


async def test_misuse_is_named():
    with pytest.raises(ConfigError, match="port=0"):
        Relay("127.0.0.1", 0)
    with pytest.raises(RuntimeError, match="async with"):
        _ = Relay("127.0.0.1", 1).port
    with pytest.raises(ConnectError, match=r"'a\.\.b'"):
        async with Relay("a..b", 1):  # malformed, so no resolver is asked
            pass


async def test_remapping_moves_a_client_to_a_new_port_and_silences_the_old(udp):
    server, moved, staying = udp(), udp(), udp()

    async def ports():
        for client in moved, staying:
            send(client, relay, b"here")
        return [(await receive(server))[1] for _ in range(2)]

    async with relay_to(server) as relay:
        old, same = await ports()
        relay.remap(moved.getsockname())
        new, still = await ports()
        assert (new != old, still) == (True, same)
        server.sendto(b"too late", old)
        server.sendto(b"found you", new)
        assert await receive(moved) == (b"found you", (relay.host, relay.port))
        await until(lambda: relay.stats().unmapped)
        assert relay.stats(Direction.TO_CLIENT) == RelayStats(received=2, forwarded=1, unmapped=1)
        relay.remap()
        assert not {old, same, new} & set(await ports())
        with pytest.raises(ValueError, match="not a client"):
            relay.remap(server.getsockname())


async def test_damage_changes_one_byte_and_spares_the_recording(udp):
    server, client = udp(), udp()
    async with relay_to(server, damage="100%") as relay:
        with relay.record() as recording:
            send(client, relay, b"", *[bytes(4)] * 50)
            empty, *damaged = await payloads(server, 51)
        assert empty == b""
        assert {(len(data), data.count(0)) for data in damaged} == {(4, 3)}
        assert {len(data.lstrip(b"\0")) for data in damaged} == {1, 2, 3, 4}
        assert {each.data for each in recording} == {b"", bytes(4)}
        relay.configure(damage=0)
        send(client, relay, b"whole")
        assert await payloads(server, 1) == [b"whole"]
        assert relay.stats().damaged == 50
