"""What TLS adds to the services: who the caller is, and who is turned away."""

import pytest

import aioucx
from aioucx import pubsub, rpc
from tests import certificates
from tests.aio.waiting import until
from tests.services.test_rpc import add

HOST = "127.0.0.1"


async def test_a_method_sees_its_callers_certificate(network):
    network.server_options = {"ssl": certificates.server_context(clients=True)}
    network.client_options = {"ssl": certificates.client_context(certificates.issue("ada.example"))}
    client = await network.served({"who": lambda: rpc.caller().peer_certificate["subjectAltName"]})
    assert await client.call("who") == [["DNS", "ada.example"]]


@pytest.mark.parametrize("known", [True, False])
async def test_only_a_known_caller_gets_an_unlisted_errors_text(network, known, monkeypatch):
    def fail(kind):
        raise {"listed": KeyError, "unlisted": ValueError}[kind]("secret")

    async def items():
        yield fail("unlisted")

    if not known:  # as another user would be, under `insecure`
        monkeypatch.setattr(aioucx.Endpoint, "authenticated", False)
    server = await network.server({"fail": fail, "items": items}, errors=[KeyError])
    client, secret = await network.client(server.port), "secret" if known else ""
    for call in client.call("fail", "unlisted"), anext(client.stream("items")):
        with pytest.raises(rpc.RemoteError) as caught:
            await call
        assert (caught.value.type_name, caught.value.text) == ("ValueError", secret)
    with pytest.raises(ValueError) as caught:
        await (await network.client(server.port, errors=[ValueError])).call("fail", "unlisted")
    assert str(caught.value) == secret
    for call, text in (["fail", "listed"], "secret"), (["no"], "no method"), (["fail"], "missing"):
        with pytest.raises(rpc.RemoteError, match=text):
            await client.call(*call)


@pytest.mark.parametrize("network", ["tls"], indirect=True)
async def test_a_refusal_by_tls_is_told_and_not_waited_out(network):
    server, publisher = await network.server({"add": add}), await network.publisher()
    trusting = network.client_options
    for options, cause in ({}, "TLS"), (trusting | {"server_hostname": "other"}, "mismatch"):
        network.client_options = options
        with pytest.raises(aioucx.ConnectError, match=cause):
            await (await network.client(server.port, connect_timeout="inf")).call("add", 1)
        with pytest.raises(aioucx.ConnectError, match=cause):
            await network.subscribe(publisher.port, connect_timeout="inf")


async def test_a_key_file_covers_both_services(network):
    key_file = certificates.key_file()
    config = aioucx.Config(key_file=key_file)
    server = await network.server({"add": add}, config=config)
    assert await (await network.client(server.port, key_file=key_file)).call("add", 1) == 1
    with pytest.raises(aioucx.ConnectError, match="TLS"):
        await (await network.client(server.port)).call("add", 1)
    publisher = await network.publisher(config=config)
    events = await network.subscribe(publisher.port, key_file=key_file)
    publisher.publish("sealed", 1)
    assert await anext(events) == pubsub.Event("sealed", 1, 0)


@pytest.mark.parametrize("network", ["tls"], indirect=True)
async def test_a_subscriber_refuses_an_untrusted_successor_says_so_and_goes_on(network, caplog):
    first = await network.publisher()
    events = await network.subscribe(first.port)
    await first.shutdown()
    untrusted = certificates.server_context(certificates.issue(by="theirs"))
    async with await pubsub.serve(HOST, first.port, ssl=untrusted):
        await until(lambda: "still trying to subscribe again" in caplog.text)
    assert "certificate" in caplog.text
    last = await network.publisher(first.port)
    await until(lambda: last._feeds)
    last.publish("back", 1)
    assert await anext(events) == pubsub.Event("back", 1, None)
