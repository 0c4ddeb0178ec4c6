"""Hosts as people write them."""

import asyncio
import socket
import subprocess
import sys
import threading

import pytest

import aioucx
from aioucx.net import names


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        (" 127.0.0.1 ", ["127.0.0.1"]),
        ("[::1]", ["::1"]),
        ("", ["0.0.0.0"]),
        ("LocalHost", ["127.0.0.1", "::1"]),
    ],
)
def test_a_literal_needs_no_look_up(host, expected):
    assert [address[:2] for _, address in names.literal(host, 7)] == [
        (each, 7) for each in expected
    ]


async def test_a_name_is_looked_up_off_the_loop_and_gives_ipv4_first(monkeypatch, make_worker):
    port = make_worker().listen().port
    six, four = (socket.AF_INET6, ("::1", port, 0, 0)), (socket.AF_INET, ("127.0.0.1", port))

    def look_up(host, *given, flags=0, real=socket.getaddrinfo, **named):
        if host != "both.invalid":
            return real(host, *given, flags=flags, **named)
        if flags & socket.AI_NUMERICHOST:
            raise socket.gaierror
        assert threading.current_thread() is not threading.main_thread()
        return [(family, 0, 0, "", address) for family, address in (six, four, six)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert await asyncio.to_thread(names.resolve, "both.invalid", 7) == [four, six]
    async with await aioucx.connect("both.invalid", port) as ep:
        assert ep.peer_address == four[1]


def test_an_ipv4_peer_of_an_ipv6_socket_is_shown_as_ipv4():
    assert names.plain_address(("::ffff:10.0.0.1", 7, 0, 0)) == ("10.0.0.1", 7)
    assert names.plain_address(("::ffff:1", 7, 0, 0)) == ("::ffff:1", 7)


NO_DESCRIPTOR_LEFT = """
import asyncio, resource
from aioucx import ConnectError, connect
from aioucx.net import names

async def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    print(names.resolve("127.0.0.1", 7) == [(2, ("127.0.0.1", 7))])
    try:
        await connect("example.invalid", 7)
    except ConnectError as error:
        print(error)

asyncio.run(main())
"""


def test_with_no_descriptor_left_a_name_is_not_called_unknown():
    said = subprocess.check_output([sys.executable, "-c", NO_DESCRIPTOR_LEFT], text=True)
    assert said == "True\n[Errno 24] cannot look up 'example.invalid': Too many open files\n"
