"""Wildcards, routes and firewalls. Each scene runs in a network namespace of its own."""

import asyncio
import contextlib
import errno
import os
import shutil
import socket
import subprocess
import sys

import pytest

import aioucx
from aioucx.net import names
from aioucx.net.udp import UdpSocket
from bench.namespace import ENVIRONMENT, NamespaceError, namespace
from tests.aio.messages import LARGE, assert_works, payload, transfer


def shell(*commands):
    subprocess.run(" && ".join(commands), shell=True, check=True, env=ENVIRONMENT)


def firewall(hook, rule):
    chain = f"chain test {{ type filter hook {hook} priority 0; {rule}; }};"
    shell("nft flush ruleset", f"nft 'table inet test {{ {chain} }}'")


def open_socket(host):
    [(family, address)] = names.resolve(host, 0)
    return contextlib.closing(UdpSocket(family, address, 65536, False))


async def a_wildcard_answers_from_the_address_that_was_dialled():
    for bound, hosts in ("0.0.0.0", ["127.0.0.2"]), ("::", ["127.0.0.1", "127.0.0.3", "::1"]):
        for plain in False, True:
            config = aioucx.Config(plain_socket=plain, connect_timeout=5)
            async with await aioucx.listen(None, bound, config=config) as listener:
                for host in hosts:
                    async with await aioucx.connect(host, listener.port, config=config) as client:
                        server = await listener.accept()
                        assert server.local_address == (host, listener.port)
                        assert server.peer_address == client.local_address
                        assert await transfer(server, client, payload(LARGE)) == payload(LARGE)


async def a_dual_stack_worker_dials_both_families_and_hears_their_icmp():
    async with aioucx.Worker("::") as worker:
        for host in "127.0.0.1", "::1":
            async with await aioucx.listen(None, host) as listener:
                client = await worker.connect(host, listener.port)
                assert client.peer_address == (host, listener.port)
                await assert_works(client, await listener.accept())
            with pytest.raises(aioucx.ConnectError, match="port is closed"):
                await worker.connect(host, listener.port)


async def an_address_that_is_not_ours_or_has_no_route_is_named():
    with pytest.raises(aioucx.ConnectError, match=r"cannot bind to 10\.1\.2\.3"):
        await aioucx.listen(None, "10.1.2.3")
    with pytest.raises(aioucx.ConnectError, match=r"10\.1\.2\.3:7: no route"):
        await aioucx.connect("10.1.2.3", 7)


async def a_transfer_survives_a_device_whose_mtu_drops():
    for host in "127.0.0.1", "::1":
        subprocess.run(["ip", "link", "set", "lo", "mtu", "9000"], check=True)
        async with (
            await aioucx.listen(None, host) as listener,
            await aioucx.connect(host, listener.port) as client,
        ):
            server = await listener.accept()
            await transfer(client, server, bytes(LARGE))
            assert client.stats().datagram_size > 1500
            subprocess.run(["ip", "link", "set", "lo", "mtu", "1400"], check=True)
            assert await transfer(client, server, payload(LARGE)) == payload(LARGE)
            assert client.stats().datagram_size < 1400


async def a_dialling_wildcard_keeps_its_source_address_while_the_host_has_it():
    for wildcard, peer, old, new in (
        ("::", "fd00::1", "fd00::2", "fd00::3"),
        ("::", "10.0.0.1", "10.0.0.2", "10.0.0.3"),
        ("0.0.0.0", "10.0.1.1", "10.0.1.2", "10.0.1.3"),
    ):
        nodad = "nodad" if ":" in peer else ""
        shell(*(f"ip address add {host} dev lo {nodad}" for host in (peer, old, new)))
        prefer = f"ip route replace local {peer} dev lo table local metric 0 src"
        if ":" in peer:
            shell(f"ip route del local {peer} table local")
        shell(f"{prefer} {old}")
        async with await aioucx.listen(None, peer) as listener, aioucx.Worker(wildcard) as worker:
            client = await worker.connect(peer, listener.port)
            server = await listener.accept()
            assert server.peer_address[0] == old
            shell(f"{prefer} {new}")
            assert names.source_for(names.resolve(peer, listener.port)[0]) == new
            async with asyncio.timeout(10):
                assert await transfer(client, server, payload(LARGE)) == payload(LARGE)
                assert server.stats().wrong_address_drops == 0
                shell(f"ip address del {old}/{128 if ':' in old else 32} dev lo")
                assert await transfer(client, server, payload(LARGE)) == payload(LARGE)
            assert server.peer_address == client.local_address == (new, worker.port)


async def what_a_firewall_forbids_is_queued_as_an_error_with_its_cause():
    for hook, rule, codes in (
        ("output", "drop", (errno.EPERM, errno.EPERM)),
        ("input", "reject with icmpx admin-prohibited", (errno.EHOSTUNREACH, errno.EACCES)),
    ):
        firewall(hook, f"udp dport 7 {rule}")
        for host, code in zip(("127.0.0.1", "::1"), codes, strict=True):
            with open_socket(host) as sender:
                route = sender.find_route((host, 7))
                sender.io.send(b"let me in", route.address, route.source)
                [error] = sender.read_errors()
                assert (error.errno, error.address) == (code, route.address)
                assert error.quote == b"let me in"
                assert error.cause == f"a firewall prohibits it ({os.strerror(code).lower()})"


async def a_connect_through_a_firewall_fails_at_once_with_its_cause():
    for hook, rule, codes in (
        ("output", "drop", (errno.EPERM, errno.EPERM)),
        ("input", "reject with icmpx admin-prohibited", (errno.EHOSTUNREACH, errno.EACCES)),
    ):
        firewall(hook, f"udp dport 7 {rule}")
        for host, code in zip(("127.0.0.1", "::1"), codes, strict=True):
            with pytest.raises(aioucx.ConnectError, match="a firewall prohibits it") as caught:
                await aioucx.connect(host, 7)
            assert caught.value.errno == code


async def a_firewall_that_rejects_for_a_moment_ends_nothing():
    rule = "{ type filter hook input priority 0; }"
    shell("nft add table inet test", f"nft add chain inet test test '{rule}'")
    shell("nft add set inet test shut '{ type inet_service; flags timeout; }'")
    shell("nft add rule inet test test udp dport @shut reject")
    async with (
        await aioucx.listen() as listener,
        await aioucx.connect("127.0.0.1", listener.port) as client,
    ):
        server = await listener.accept()
        shell(f"nft add element inet test shut '{{ {listener.port} timeout 100ms }}'")
        assert await transfer(client, server, payload(LARGE)) == payload(LARGE)


async def sends_that_the_kernel_refuses_lose_nothing_and_end_nothing():
    async with (
        await aioucx.listen(config=aioucx.Config(mtu=9000)) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as client,
    ):
        server = await listener.accept()
        firewall("output", "numgen inc mod 40 { 0, 1, 2, 3, 20 } drop")
        for size in 8, 50_000, LARGE:
            assert await transfer(client, server, payload(size)) == payload(size)
        shell("nft flush ruleset")


async def a_route_that_cannot_be_taken_is_explained():
    shell(
        "ip link add one up type veth peer name two",
        "ip link set two up",
        "ip address add 10.0.0.1/24 dev one",
        "ip address add fd00::1/64 dev one nodad",
        "ip route add prohibit 10.9.0.0/16",
    )
    for bound, host, code, cause in (
        ("127.0.0.1", "10.0.0.2", errno.ENETUNREACH, "reaches only this host.*'0.0.0.0'"),
        ("::1", "fd00::2", errno.ENETUNREACH, "reaches only this host.*'::'"),
        ("0.0.0.0", "10.9.0.1", errno.EACCES, "this host prohibits it"),
        ("0.0.0.0", "10.8.0.1", errno.ENETUNREACH, "no route"),
        ("::", "fe80::1", errno.EINVAL, "needs an interface"),
    ):
        with open_socket(bound) as sock, pytest.raises(OSError, match=cause) as caught:
            sock.find_route((host, 7))
        assert caught.value.errno == code
    for bound, own in ("127.0.0.1", "10.0.0.1"), ("::1", "fd00::1"):
        with open_socket(bound) as sock:
            assert sock.find_route((own, 7)).local_host == bound


async def a_link_local_address_is_tried_on_each_interface():
    shell("ip link add one type veth peer name two")
    candidates = names.on_any_link("fe80::1%one", 7)
    assert [socket.if_indextoname(each[3]) for _, each in candidates] == ["one", "lo", "two"]
    assert len(names.on_any_link("fe80::1%elsewhere", 7)) == 3


async def a_packed_link_local_address_connects():
    shell(
        "ip link add one up type veth peer name two",
        "ip link set two up",
        "ip address add fe80::1/64 dev one nodad",
        "ip address add fe80::2/64 dev two nodad",
    )
    for bound, host in ("fe80::1%one", None), ("::", "fe80::1%one"), ("::", "fe80::1%elsewhere"):
        async with aioucx.Worker(bound) as worker, aioucx.Worker("::") as other:
            listener = worker.listen()
            client = await other.connect_address(worker.pack_address(host))
            await assert_works(client, await listener.accept())


def with_nft(scene):
    missing = shutil.which("nft", path=ENVIRONMENT["PATH"]) is None
    return pytest.param(scene, marks=pytest.mark.skipif(missing, reason="nft is not installed"))


@pytest.mark.parametrize(
    "scene",
    [
        a_wildcard_answers_from_the_address_that_was_dialled,
        a_dual_stack_worker_dials_both_families_and_hears_their_icmp,
        an_address_that_is_not_ours_or_has_no_route_is_named,
        a_transfer_survives_a_device_whose_mtu_drops,
        a_dialling_wildcard_keeps_its_source_address_while_the_host_has_it,
        with_nft(what_a_firewall_forbids_is_queued_as_an_error_with_its_cause),
        with_nft(a_connect_through_a_firewall_fails_at_once_with_its_cause),
        with_nft(a_firewall_that_rejects_for_a_moment_ends_nothing),
        with_nft(sends_that_the_kernel_refuses_lose_nothing_and_end_nothing),
        a_route_that_cannot_be_taken_is_explained,
        a_link_local_address_is_tried_on_each_interface,
        a_packed_link_local_address_connects,
    ],
)
def test_in_a_namespace(scene, pytestconfig):
    try:
        with namespace("loopback") as prefix:
            command = [*prefix, sys.executable, "-m", "tests.net.test_wildcard", scene.__name__]
            subprocess.run(command, check=True, cwd=pytestconfig.rootpath, timeout=60)
    except NamespaceError as error:
        pytest.skip(str(error))


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]]())
