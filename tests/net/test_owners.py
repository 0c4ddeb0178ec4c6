"""Sockets' owners, from netlink and from the table in `/proc`. Nothing here sends a datagram."""

import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from aioucx.engine import Origin
from aioucx.net import owners
from aioucx.net.netlink import Netlink
from aioucx.net.socket_table import SocketTable
from tests.users import ANN, BOB, acting_as, need_users

US = "127.0.0.1", 7


@pytest.fixture
def bind():
    with ExitStack() as stack:

        def bind(host, port=0, uid=None, option=None):
            with acting_as(os.geteuid() if uid is None else uid):
                made = socket.socket(
                    socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
                )
            stack.enter_context(made)
            if option:
                made.setsockopt(socket.SOL_SOCKET, option, 1)
            made.bind((host, port))
            return made

        yield bind


@pytest.fixture(params=[Netlink, SocketTable])
def lookup(request, bind, monkeypatch):
    if request.param is SocketTable:
        monkeypatch.setattr(Netlink, "owners", lambda *_: set())  # as without the kernel's module
    made = owners.Owners(bind("127.0.0.1").getsockname())
    if not isinstance(made._kernel, request.param):
        pytest.skip("this kernel has no sock_diag for UDP")
    return made


def origin(lookup, host, port, socket_uid=0):
    if ":" in host:
        return lookup.identify(
            ("::1" if "." not in host else US[0], 7), (host, port, 0, 0), socket_uid
        )
    return lookup.identify(US, (host, port), socket_uid)


def port_of(sock):
    return sock.getsockname()[1]


@pytest.mark.parametrize(
    ("bound", "reached", "missed"),
    [
        ("127.0.0.1", ["127.0.0.1", "::ffff:127.0.0.1"], ["127.0.0.2", "::1"]),
        ("0.0.0.0", ["127.0.0.1", "127.0.0.2"], ["::1"]),
        ("::1", ["::1"], ["127.0.0.1"]),
        ("::", ["::1", "127.0.0.1", "::ffff:127.0.0.2"], []),
        ("::ffff:127.0.0.1", ["127.0.0.1"], ["127.0.0.2", "::1"]),
    ],
)
def test_a_socket_is_found_where_a_datagram_would_reach_it(lookup, bind, bound, reached, missed):
    port = port_of(bind(bound))
    assert {origin(lookup, host, port) for host in reached} == {Origin.OURS}
    assert {origin(lookup, host, port) for host in missed} <= {Origin.NO_SOCKET}


@pytest.mark.parametrize("host", ["203.0.113.9", "::ffff:203.0.113.9", "2001:db8::9"])
def test_our_wildcard_does_not_stand_for_another_host(lookup, bind, host):
    assert origin(lookup, host, port_of(bind("::"))) is Origin.OTHER_HOST


def test_the_owner_of_our_own_socket_is_our_user(lookup, bind):
    need_users()
    port = port_of(bind("127.0.0.1", uid=ANN))
    assert origin(lookup, "127.0.0.1", port, socket_uid=ANN) is Origin.OURS
    assert origin(lookup, "127.0.0.1", port, socket_uid=BOB) is Origin.OTHER_USER


def test_of_two_users_on_a_port_the_one_that_would_get_the_datagram_counts(lookup, bind):
    need_users()
    port = port_of(bind("0.0.0.0", option=socket.SO_REUSEADDR))
    theirs = bind("127.0.0.2", port, ANN, socket.SO_REUSEADDR)
    assert origin(lookup, "127.0.0.1", port) is Origin.OURS
    assert origin(lookup, "127.0.0.2", port) is Origin.OTHER_USER
    theirs.connect((US[0], 8))
    assert origin(lookup, "127.0.0.2", port) is Origin.OURS
    theirs.connect(US)
    assert origin(lookup, "127.0.0.2", port) is Origin.OTHER_USER


@pytest.mark.parametrize("host", ["127.0.0.1", "::"])
@pytest.mark.parametrize(("uid", "expected"), [(None, Origin.OURS), (ANN, Origin.OTHER_USER)])
def test_a_shared_port_has_its_owner_while_any_socket_is_left(lookup, bind, host, uid, expected):
    if uid:
        need_users()
    group = [bind(host, 0, uid, socket.SO_REUSEPORT)]
    port = port_of(group[0])
    group += [bind(host, port, uid, socket.SO_REUSEPORT) for _ in range(3)]
    for each in group:
        assert origin(lookup, "127.0.0.1", port) is expected
        each.close()
    assert origin(lookup, "127.0.0.1", port) is Origin.NO_SOCKET


def test_threads_get_their_own_answers(lookup, bind):
    port = port_of(bind("127.0.0.1"))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda host: origin(lookup, host, port), ["127.0.0.1", "::1"] * 100))
    assert found == [Origin.OURS, Origin.NO_SOCKET] * 100


def test_a_look_up_that_fails_lets_nobody_in(lookup, bind, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOBUFS, "no buffer space")

    monkeypatch.setattr(type(lookup._kernel), "owners", fail)
    assert origin(lookup, "127.0.0.1", port_of(bind("127.0.0.1"))) is Origin.UNKNOWN


def test_a_lack_of_descriptors_is_not_taken_for_a_system_that_cannot_tell(monkeypatch):
    def fail(_):
        raise OSError(errno.EMFILE, "too many open files")

    monkeypatch.setattr(Netlink, "__init__", fail)
    with pytest.raises(OSError, match="too many"):
        owners.Owners(US)


def test_a_system_that_cannot_tell_owners_lets_in_this_host_only(monkeypatch):
    def no_file(*_, **__):
        raise FileNotFoundError

    monkeypatch.setattr(owners, "_open_netlink", lambda _: None)
    monkeypatch.setattr("aioucx.net.socket_table.open", no_file, raising=False)
    lookup = owners.Owners(US)
    assert origin(lookup, "127.0.0.2", 9) is Origin.OURS
    assert origin(lookup, "203.0.113.9", 9) is Origin.OTHER_HOST
