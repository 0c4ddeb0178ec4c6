"""From the names of replicas to their addresses, which are looked up again from time to time."""

import asyncio
import contextlib
import dataclasses
import ipaddress
import math
import socket
from collections.abc import Callable
from typing import Any

from aioucx.services.dialing import Dialer
from aioucx.services.tasks import spawn

LOOKUP_INTERVAL = 10.0  # seconds, while every replica answers
URGENT_INTERVAL = 0.5  # seconds, while one does not


class Name:
    """One `(host, port)` that a client was given.

    Attributes:
        dialers: One for each address that it had when it was last found.
        failure: Why the last look-up found none, if it did not.
        lookup: The look-up under way.
    """

    def __init__(self, dialer: Dialer, on_change: Callable[[], None], *, spread: bool) -> None:
        """Unless it is to `spread` over all addresses, each dial picks one of them."""
        self._dialer = dialer
        self._on_change = on_change
        self._host = dialer.host.strip().removeprefix("[").removesuffix("]") if spread else ""
        self.needs_lookups = spread and not _is_fixed(self._host)
        self.dialers = [] if self.needs_lookups else [dialer]
        self.failure: Exception | None = None
        self.lookup: asyncio.Task[None] | None = None
        self._looked_up_at = -math.inf

    def __str__(self) -> str:
        return str(self._dialer)

    def refresh(self, now: float, *, urgent: bool) -> None:
        interval = URGENT_INTERVAL if urgent or not self.dialers else LOOKUP_INTERVAL
        if self.lookup is None and now >= self._looked_up_at + interval:
            self._looked_up_at, self.lookup = now, spawn(self._look_up())
            self.lookup.add_done_callback(self._end_lookup)

    def _end_lookup(self, lookup: asyncio.Task[None]) -> None:
        self.lookup = None
        if not lookup.cancelled():
            self._on_change()

    async def _look_up(self) -> None:
        dialer, loop = self._dialer, asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(self._host, dialer.port, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError) as error:  # The old addresses may well still serve.
            self.failure = dialer.failure(f"unknown host {self._host!r}: {error}")
            return
        if dialer.ssl and dialer.server_hostname is None:
            dialer = dataclasses.replace(dialer, server_hostname=self._host.removesuffix("."))
        hosts = dict.fromkeys(_numeric_host(address) for *_, address in found)
        self.dialers = [dataclasses.replace(dialer, host=host) for host in hosts]
        self.failure = None


def _is_fixed(host: str) -> bool:
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return True
    return host.lower() in ("", "localhost")


def _numeric_host(address: tuple[Any, ...]) -> str:
    host, _, *more = address
    return f"{host}%{more[1]}" if more and more[1] and "%" not in host else str(host)
