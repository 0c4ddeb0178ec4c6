"""Binding to every address. Each scene runs in a network namespace, where that is harmless."""

import asyncio
import subprocess
import sys

import pytest

import aioucx
from bench.namespace import NamespaceError, namespace
from tests.api.messages import LARGE, assert_works, payload, transfer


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


@pytest.mark.parametrize(
    "scene",
    [
        a_wildcard_answers_from_the_address_that_was_dialled,
        a_dual_stack_worker_dials_both_families_and_hears_their_icmp,
        an_address_that_is_not_ours_or_has_no_route_is_named,
        a_transfer_survives_a_device_whose_mtu_drops,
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
