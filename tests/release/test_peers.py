"""Every operation works between a released peer and today's, in both roles."""

import asyncio
import itertools

import pytest

from aioucx.testing import Relay
from tests.release.programs.operations import OPERATIONS

HOST = "127.0.0.1"
# A rendezvous for the largest size, a budget that the senders outrun, and frequent keepalives.
SETTINGS = {"rndv_thresh": "64k", "recv_budget": "1m", "keepalive": "20ms"}
FIRST_LOST = 4  # of the datagrams of a lossy run, so that even the shortest loses one
MOVE_AT = 20  # datagrams, when the handshake is over and the work is not

each_path = pytest.mark.parametrize("lossy", [False, True], ids=["clean", "lossy"])


async def run(client, server, lossy, kind, client_arguments=(), server_arguments=(), move=False):
    client, server = client.program("peer"), server.program("peer")
    server.request(kind, None, *server_arguments)
    port = int(server.wait_for("listening on"))
    faults = {"loss": "5%", "duplicate": "2%", "reorder": "5%"} if lossy else {}
    async with Relay(HOST, port, **faults) as relay:
        numbers = itertools.count(1)
        relay.drop_if = lambda _: lossy and next(numbers) == FIRST_LOST
        if move:
            relay.drop_if = lambda _: next(numbers) == MOVE_AT and relay.remap()
        client.request(kind, relay.port, *client_arguments)
        try:
            await asyncio.gather(asyncio.to_thread(client.result), asyncio.to_thread(server.result))
        except BaseException:
            client.kill()  # or the one that is left would wait out its patience
            server.kill()
            raise
        assert relay.stats().filtered == lossy
        assert bool(relay.stats().unmapped) == move


@each_path
@pytest.mark.parametrize("client_leads", [True, False], ids=["client-leads", "server-leads"])
@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {"idle"}))
async def test_an_operation_works(client_and_server, name, client_leads, lossy):
    settings = SETTINGS | ({"mtu": 9000} if lossy else {})
    arguments = [(name, leads, settings) for leads in (client_leads, not client_leads)]
    await run(*client_and_server, lossy, "operation", *arguments)


async def test_an_idle_connection_outlives_the_peer_timeout(release, today):
    arguments = "idle", True, {"keepalive": "100ms", "peer_timeout": "1s"}
    await run(today, release, False, "operation", arguments, arguments)


@pytest.mark.parametrize("client_leads", [True, False], ids=["client-leads", "server-leads"])
async def test_a_released_client_that_moves_is_followed(release, today, client_leads):
    arguments = [
        ("beyond_the_credit", leads, SETTINGS) for leads in (client_leads, not client_leads)
    ]
    await run(release, today, False, "operation", *arguments, move=True)


@pytest.mark.parametrize("flow_control", ["window", "none"])
@pytest.mark.parametrize("client_leads", [True, False], ids=["client-leads", "server-leads"])
async def test_the_other_kinds_of_flow_control_work(client_and_server, client_leads, flow_control):
    settings = SETTINGS | {"flow_control": flow_control, "fc_wnd_size": 16, "rx_queue_len": 32}
    arguments = [
        ("beyond_the_credit", leads, settings) for leads in (client_leads, not client_leads)
    ]
    await run(*client_and_server, True, "operation", *arguments)


@each_path
async def test_dasks_messages_are_understood(client_and_server, lossy):
    await run(*client_and_server, lossy, "dask")


def test_the_ucxx_layers_messages_are_understood(client_and_server):
    """With no relay, as its listener sends each client on to another port."""
    client, server = (tree.program("peer") for tree in client_and_server)
    server.request("ucxx", None)
    client.request("ucxx", int(server.wait_for("listening on")))
    client.result()
    server.result()
