"""`simulate`: whole programs on a simulated network, in virtual time."""

import asyncio
import contextvars
import ipaddress
import operator
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import Any, NoReturn, TypeVar

from aioucx import units
from aioucx.errors import ConfigError
from aioucx.runtime import system
from aioucx.testing.faults import Faults
from aioucx.testing.hosts import Internet
from aioucx.testing.network import Packet
from aioucx.testing.relay import RelayStats
from aioucx.testing.watchdog import Watchdog

DEFAULT_HOST = "192.0.2.1"

_Result = TypeVar("_Result")


class Simulation:
    """The network of a simulated program, which `simulate` passes to it.

    A host is named by its one IP address, and has a 127.0.0.1 of its own. Code outside any `host`
    block runs on 192.0.2.1.

    Attributes:
        names: Maps host names to lists of addresses. Change it at any time.
        random: A seeded generator for the program's own choices.
        drop_if: Sees each `Packet` before any other fault, and drops it by returning true. It may
            be replaced, or set to `None`, at any time. If it raises, so does `simulate`.
    """

    def __init__(self, internet: Internet, seed: int) -> None:
        self.random: Random = Random(f"{seed} program")
        self.drop_if: Callable[[Packet], object] | None = None
        self._internet = internet
        self._recordings: dict[object, list[Packet]] = {}
        self._seen = {DEFAULT_HOST}
        internet.tap = self._tap

    @property
    def names(self) -> dict[str, list[str]]:
        return self._internet.names

    @names.setter
    def names(self, names: dict[str, list[str]]) -> None:
        self._internet.names = names

    @contextmanager
    def host(self, address: str) -> Iterator[None]:
        """Workers and tasks made in this block belong to that host, which starts if it is down."""
        self._seen.add(address := _host_address(address))
        token = system.current.set(self._internet.boot(address))
        try:
            yield
        finally:
            system.current.reset(token)

    def crash(self, address: str) -> None:
        """Cut a host off, and then cancel its tasks and abort its workers.

        Its peers hear nothing, not even an ICMP error, until a `host` block starts it again.

        Raises:
            ValueError: There never was such a host, or it runs the program's main task.
        """
        if (address := self._known_host(address)) == DEFAULT_HOST:
            raise ValueError(f"{address} runs the program itself, and cannot crash")
        if host := self._internet.hosts.get(address):
            host.crash()
            task = asyncio.current_task()
            is_visitor = task is not None and self._internet.loop.tasks.get(task) is not host
            if is_visitor and system.current.get() is host:  # its block goes on, after a restart
                system.current.set(self._internet.boot(address))

    def partition(self, host: str | None = None, other: str | None = None) -> None:
        """Cut two hosts off from each other, or one from all others. With none, nothing passes.

        Datagrams that are already on their way still arrive.

        Raises:
            ValueError: There never was such a host, or the two are the same.
        """
        named = [self._known_host(each) for each in (host, other) if each is not None]
        if len(set(named)) < len(named):
            raise ValueError(f"{named[0]} cannot be cut off from itself: name two hosts, or one")
        first, second, *_ = *named, None, None
        self._internet.cuts.add((first, second))

    def heal(self) -> None:
        """End every partition. The other faults stay."""
        self._internet.cuts.clear()

    def configure(self, **faults: float | str | None) -> None:
        """Change any of the faults, from `loss` to `queue`, for datagrams yet to come."""
        self._internet.set_faults(self._internet.faults.changed(**faults))

    def stats(self) -> RelayStats:
        """What has happened to the datagrams of all hosts."""
        links = self._internet.links.values()
        return RelayStats(**sum((link.counts for link in links), Counter[str]()))

    @contextmanager
    def record(self) -> Iterator[list[Packet]]:
        """Collect every datagram that is sent during the block, dropped or not."""
        key = object()
        self._recordings[key] = []
        try:
            yield self._recordings[key]
        finally:
            del self._recordings[key]

    def replay(self, *packets: Packet) -> None:
        """Make datagrams arrive at once, past every fault."""
        for packet in packets:
            link = self._internet.link_to(packet.host, packet.destination)
            link.counts.update(replayed=1, forwarded=1)
        self._internet.deliver(*packets)

    def _known_host(self, address: str) -> str:
        if (address := _host_address(address)) not in self._seen:
            raise ValueError(f"there is no host {address}: start it with `with net.host(...)`")
        return address

    def _tap(self, packet: Packet) -> bool:
        for recording in self._recordings.values():
            recording.append(packet)
        try:
            return self.drop_if is None or not self.drop_if(packet)
        except BaseException as error:  # it must leave through the loop, not the sender's engine
            self.drop_if = None
            self._internet.call_at(self._internet.now, partial(_raise, error))
            return True


def simulate(
    program: Callable[[Simulation], Coroutine[Any, Any, _Result]],
    *,
    seed: int = 0,
    max_time: float | str = 86400,
    **faults: float | str | None,
) -> _Result:
    """Run `program(net)` as `asyncio.run` would, but in virtual time on a simulated network.

    The same seed repeats a run exactly. An exception that escapes gets a note with the seed.

    Args:
        program: An async function that takes a `Simulation`. Its result is returned.
        seed: Decides every random fault, and all of aioucx's own random choices.
        max_time: The virtual seconds after which the program counts as hung.
        **faults: Those of `Relay`, from `loss` to `queue`. They apply to every datagram, also
            within a host. Each direction between two hosts has its own `bandwidth`.

    Raises:
        HangError: No task of the program ran or had a timer for 15 virtual minutes, or
            `max_time` has passed.
        ConfigError: A value makes no sense.
    """
    if not callable(program):
        raise TypeError("simulate takes an async function, as in simulate(program): do not call it")
    try:
        seed = operator.index(seed)  # with `None`, no run could be repeated
    except TypeError:
        raise TypeError(f"seed must be an integer, not {seed!r}") from None
    if asyncio._get_running_loop() is not None:  # noqa: SLF001
        raise RuntimeError("simulate runs a loop of its own: call it from a plain function")
    try:
        limit = units.parse_time(max_time)
        if not limit:
            raise ValueError("it must be above zero")
    except ValueError as error:
        raise ConfigError(f"max_time={max_time!r}: {error}") from None
    internet = Internet(seed, Faults().changed(**faults))
    try:
        return contextvars.copy_context().run(_run, program, internet, seed, limit)
    except BaseException as error:
        error.add_note(f"This happened in simulate(..., seed={seed!r}).")
        raise


def _run(
    program: Callable[[Simulation], Coroutine[Any, Any, _Result]],
    internet: Internet,
    seed: int,
    max_time: float,
) -> _Result:
    system.current.set(internet.boot(DEFAULT_HOST))
    watchdog = Watchdog(internet, max_time)
    with asyncio.Runner(loop_factory=lambda: internet.loop) as runner:
        try:
            return runner.run(program(Simulation(internet, seed)))
        finally:
            watchdog.begin_cleanup()
            internet.loop.cancel_tasks()


def _raise(error: BaseException) -> NoReturn:
    raise error


def _host_address(address: str) -> str:
    try:
        parsed = ipaddress.ip_address(str(address).strip())
    except ValueError:
        raise ValueError(
            f"a host is named by its IP address, not {address!r}: names go in `net.names`"
        ) from None
    if parsed.is_loopback or parsed.is_unspecified:
        raise ValueError(f"every host has {parsed}: name one by an address such as 10.0.0.1")
    return str(parsed)
