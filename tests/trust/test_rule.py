"""Who gets in, from both ends, with real users and network namespaces."""

import subprocess
import time
from pathlib import Path

import pytest

from tests.certificates import key_file
from tests.users import ANN, BOB, NOBODY, need_users

KEY, OTHER_KEY = (Path(key_file(name)).read_text() for name in ("cluster", "other"))
INSECURE = {"insecure": True}
OURS = {"server_known": True, "client_known": True, "tls": False}
UNTOUCHED = {"seen": [], "endpoints": 0}


def meet(server, client, listening=None, dialling=None):
    port = server.listen(host=server.host, **listening or {})["port"]
    return client.connect(bind=client.host, host=server.host, port=port, **dialling or {})


def assert_refused(result, cause):
    for part in cause, "aioucx keygen", "AIOUCX_KEY_FILE", "AIOUCX_INSECURE=yes":
        assert part in result["error"]


def wait_for_log(peer, text):
    log, deadline = "", time.monotonic() + 30
    while text not in (log := log + peer.stderr()):
        assert time.monotonic() < deadline, log
        time.sleep(0.005)
    return log


def test_by_default_a_stranger_is_refused_and_the_server_says_so_on_stderr(strangers):
    server, client, cause = strangers
    assert_refused(meet(server, client), f"the server {cause}")
    log = wait_for_log(server, "refused a stranger")
    assert cause in log and "aioucx keygen" in log and client.host in log
    assert server.report() == UNTOUCHED


def test_a_server_refuses_a_stranger_that_is_willing(strangers):
    server, client, cause = strangers
    assert_refused(meet(server, client, dialling=INSECURE), f"it refused: the client {cause}")
    wait_for_log(server, "refused a stranger")
    assert server.report() == UNTOUCHED


def test_a_client_refuses_a_willing_stranger_on_the_port_that_it_dials(strangers):
    server, client, cause = strangers
    assert_refused(meet(server, client, listening=INSECURE), f"the server {cause}")
    assert server.report() == UNTOUCHED


def test_insecure_at_both_ends_talks_in_the_clear(strangers):
    server, client, _ = strangers
    unknown = {"server_known": False, "client_known": False, "tls": False}
    assert meet(server, client, INSECURE, INSECURE) == unknown
    assert server.report()["seen"] == ["screen", "handler"] and server.stderr() == ""


@pytest.mark.parametrize("protection", [{"key": KEY}, {"shows": KEY, "trusts": KEY}], ids=list)
def test_a_key_or_a_certificate_lets_a_stranger_in(strangers, protection):
    server, client, _ = strangers
    assert meet(server, client, protection, protection) == OURS | {"tls": True}


def test_a_server_that_asks_for_no_certificate_takes_anyone_but_does_not_know_them(strangers):
    server, client, _ = strangers
    result = meet(server, client, {"shows": KEY}, {"trusts": KEY})
    assert result == {"server_known": True, "client_known": False, "tls": True}


def test_a_clients_context_that_verifies_nothing_does_not_count(strangers):
    server, client, _ = strangers
    assert_refused(meet(server, client, {"shows": KEY}, {"tls": True}), "verifies no certificate")
    assert server.report() == UNTOUCHED
    result = meet(server, client, {"shows": KEY}, {"tls": True} | INSECURE)
    assert result == {"server_known": False, "client_known": False, "tls": True}


@pytest.mark.parametrize(
    ("listening", "dialling", "cause"),
    [
        ({"key": KEY}, {}, "it requires TLS, and this side does not use it. Set AIOUCX_KEY_FILE"),
        ({}, {"key": KEY}, "it does not use TLS, and this side requires it. Set AIOUCX_KEY_FILE"),
        ({"key": KEY}, {"key": OTHER_KEY}, "the same valid key_file"),
    ],
    ids=["server", "client", "both"],
)
def test_insecure_never_weakens_tls(strangers, listening, dialling, cause):
    server, client, _ = strangers
    assert cause in meet(server, client, listening | INSECURE, dialling | INSECURE)["error"]
    assert server.report()["seen"] == []


@pytest.mark.parametrize("listening", [{}, INSECURE])
@pytest.mark.parametrize("dialling", [{}, INSECURE])
def test_a_packed_address_is_under_the_same_rule(strangers, listening, dialling):
    server, client, cause = strangers
    packed = server.listen(host=server.host, listener=False, **listening)["packed"]
    result = client.connect(bind=client.host, packed=packed, **dialling)
    if listening and dialling:
        assert server.report()["endpoints"] == 1
    else:
        assert_refused(result, cause)
        assert server.report() == UNTOUCHED


@pytest.mark.parametrize(
    ("serving", "calling", "is_told"),
    [
        (INSECURE, INSECURE, False),
        ({"shows": KEY}, {"trusts": KEY}, False),
        ({"key": KEY}, {"key": KEY}, True),
    ],
    ids=["insecure", "no certificate", "key"],
)
def test_only_a_known_caller_gets_the_text_of_an_exception(strangers, serving, calling, is_told):
    server, client, _ = strangers
    where = {"host": server.host, "port": server.serve(host=server.host, **serving)}
    error = client.call(**where, method="fail", **calling)
    assert "ValueError" in error and ("the password is wrong" in error) == is_told
    assert "absent" in client.call(**where, method="absent", **calling)


@pytest.mark.parametrize(
    ("bind", "near", "far"), [("0.0.0.0", "10.9.0.1", "10.9.0.2"), ("::", "fd09::1", "fd09::2")]
)
def test_a_remote_peer_is_not_taken_for_our_own_socket_with_its_port(hosts, bind, near, far):
    here, there = hosts
    for each in hosts:
        each.clear()
    port = here.listen(host=bind)["port"]
    result = there.connect(bind=bind, own_port=port, host=near, port=port, **INSECURE)
    assert_refused(result, "it refused: the client is on another host")
    there.clear()
    there.listen(host=bind, port=port, **INSECURE)
    assert_refused(here.connect(bind=bind, host=far, port=port), "the server is on another host")
    assert here.report() == there.report() == UNTOUCHED


@pytest.mark.parametrize("has_descriptors", [True, False])
def test_a_wildcard_takes_our_user_by_any_of_the_hosts_addresses(
    two_namespaces, start, has_descriptors
):
    server, client = start(two_namespaces[0]), start(two_namespaces[0])
    ipv4, ipv6 = ["127.0.0.1", "127.0.0.2", "10.9.0.1", "10.9.0.11"], ["::1", "fd09::1"]
    ports = {bound: server.listen(host=bound)["port"] for bound in ("0.0.0.0", "::")}
    if not has_descriptors:
        server.use_up_descriptors()
    ways = [(bound, "0.0.0.0", host) for bound in ports for host in ipv4]
    ways += [("::", "::", host) for host in ipv4 + ipv6]
    ways += [("0.0.0.0", "::", "10.9.0.1"), ("0.0.0.0", "10.9.0.11", "10.9.0.1")]
    for bound, bind, host in ways:
        assert client.connect(bind=bind, host=host, port=ports[bound]) == OURS, (bound, bind, host)


@pytest.mark.parametrize("uid", [ANN, NOBODY])
def test_one_user_needs_no_set_up(start, uid):
    need_users()
    server, client = start(uid=uid), start(uid=uid)
    assert meet(server, client) == OURS
    assert meet(server, client, INSECURE, INSECURE) == OURS
    assert meet(server, client, {"shows": KEY}, {"tls": True}) == OURS | {"tls": True}


def test_root_is_trusted_but_trusts_no_other_user(users, start):
    ann, root = users[0], start()
    assert meet(ann, root, dialling=INSECURE)["client_known"]
    assert meet(root, ann, listening=INSECURE)["server_known"]
    assert_refused(meet(ann, root), "the server belongs to another user")
    assert_refused(meet(root, ann), "the client belongs to another user")


def test_a_server_that_drops_its_privileges_takes_its_new_user_and_root(users, start):
    (ann, bob), server, root = users, start(), start()
    where = {
        "bind": "127.0.0.1",
        "host": "127.0.0.1",
        "port": server.listen(host="0.0.0.0")["port"],
    }
    assert_refused(ann.connect(**where), "the client belongs to another user")
    server.become(uid=ANN)
    assert ann.connect(**where) == root.connect(**where) == OURS
    assert_refused(bob.connect(**where), "the client belongs to another user")


def test_a_user_that_a_namespace_does_not_map_is_nobodys_own(users, start):
    prefix = ["unshare", f"--map-user={NOBODY}"]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("there is no user namespace")
    inside = start(prefix)  # where its own uid is the one that every other user shows as
    assert_refused(meet(inside, users[0], dialling=INSECURE), "the client belongs to another user")
    assert_refused(meet(users[0], inside, listening=INSECURE), "the server belongs to another user")


@pytest.mark.parametrize("protection", [{}, INSECURE, {"key": KEY}], ids=list)
def test_a_peer_that_moves_is_judged_again(start, protection):
    need_users()
    server, client, relay = start(), start(), start()
    port = relay.relay(port=server.listen(host="127.0.0.1", **protection)["port"])
    assert client.connect(bind="127.0.0.1", host="127.0.0.1", port=port, **protection)[
        "client_known"
    ]
    relay.remap()
    assert client.ask() is True
    relay.become(uid=BOB)
    relay.remap()
    if protection:
        assert client.ask() is ("key" in protection)
    else:
        assert client.ask(timeout=0.5) is None
        assert "belongs to another user" in wait_for_log(server, "its new address")
