"""Dask's `Security` and `require_encryption` work as over `tls://`."""

import asyncio

import pytest
from distributed import Client, Scheduler, Security, Worker
from distributed.comm import connect, listen
from distributed.comm.core import FatalCommClosedError

import aioucx
from tests.certificates import authority, issue, key_file

ADDRESS = "aioucx://127.0.0.1"
ROLES = "scheduler", "worker", "client"

pytestmark = pytest.mark.usefixtures("no_leaks")


def security(by="ours", **options):
    """Each role has a certificate of its own, which names the role and no host."""
    for role in ROLES:
        leaf = issue(role, by=by)
        options[f"tls_{role}_cert"] = leaf.cert_chain_pems[0].bytes().decode()
        options[f"tls_{role}_key"] = leaf.private_key_pem.bytes().decode()
    return Security(tls_ca_file=authority().cert_pem.bytes().decode(), **options)


def role_behind(comm):
    return comm.extra_info["peercert"]["subjectAltName"][0][1]


async def test_a_cluster_computes_and_each_role_shows_its_certificate():
    where = {"protocol": "aioucx", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    where["security"] = ours = security()
    async with (
        Scheduler(port=0, **where) as scheduler,
        Worker(scheduler.address, **where) as first,
        Worker(scheduler.address, **where) as second,
        Client(scheduler.address, security=ours, asynchronous=True) as client,
    ):
        data = client.submit(bytes, 3_000_000, workers=[first.address])
        assert await client.submit(len, data, workers=[second.address]) == 3_000_000
        assert role_behind(client.scheduler_comm.comm) == "scheduler"
        assert role_behind(scheduler.stream_comms[first.address].comm) == "worker"
        assert role_behind(scheduler.client_comms[client.id].comm) == "client"


async def test_extra_info_is_that_of_dasks_own_tls_comm():
    async def extra_infos(address):
        accepted = asyncio.Queue()
        async with listen(address, accepted.put, **ours.get_listen_args("scheduler")) as listener:
            client = await connect(listener.contact_address, **ours.get_connection_args("client"))
            comms = client, await accepted.get()
        for comm in comms:
            await comm.close()
        return [comm.extra_info for comm in comms]

    ours = security()
    infos = await extra_infos(ADDRESS)
    assert infos == await extra_infos("tls://127.0.0.1")
    assert [info["cipher"][1] for info in infos] == ["TLSv1.3", "TLSv1.3"]


@pytest.mark.parametrize("required", [True, False])
async def test_a_stranger_is_refused_at_once_and_never_reaches_dask(required):
    accepted = asyncio.Queue()
    arguments = security(require_encryption=required).get_listen_args("scheduler")
    async with listen(ADDRESS, accepted.put, **arguments) as listener:
        for theirs, reason in (Security(), "requires TLS"), (security("theirs"), "the authority"):
            with pytest.raises(FatalCommClosedError, match=reason):
                await connect(listener.contact_address, **theirs.get_connection_args("client"))
    assert accepted.empty()


async def test_a_client_with_certificates_never_goes_on_without_them():
    async with listen(ADDRESS, asyncio.Queue().put) as listener:
        with pytest.raises(FatalCommClosedError, match="it does not use TLS"):
            await connect(listener.contact_address, **security().get_connection_args("client"))


async def test_required_encryption_needs_certificates_or_a_key_file(monkeypatch):
    accepted = asyncio.Queue()
    with pytest.raises(RuntimeError, match="requires encryption"):
        listen(ADDRESS, accepted.put, require_encryption=True)
    with pytest.raises(RuntimeError, match="requires encryption"):
        await connect(f"{ADDRESS}:1", require_encryption=True)
    monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())
    async with listen(ADDRESS, accepted.put, require_encryption=True) as listener:
        ends = (
            await connect(listener.contact_address, require_encryption=True),
            await accepted.get(),
        )
    for comm in ends:
        assert comm.extra_info["peercert"]
        await comm.close()


async def test_certificates_beside_a_key_file_are_an_error_that_leaves_no_port(monkeypatch):
    monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())
    async with aioucx.Worker() as placeholder:
        address = f"{ADDRESS}:{placeholder.port}"
    with pytest.raises(aioucx.ConfigError, match="cannot be used together"):
        await listen(address, print, **security().get_listen_args("worker"))
    aioucx.Worker(port=placeholder.port).abort()
