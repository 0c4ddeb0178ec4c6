"""Simulated hosts: their addresses, ports and names, and the links between them."""

import errno
import os
import socket
from collections.abc import Iterable
from functools import partial
from itertools import count
from random import Random

from aioucx.config import Config
from aioucx.errors import ConnectError
from aioucx.net import names
from aioucx.net.names import Candidate
from aioucx.runtime.driver import Driver
from aioucx.runtime.system import System
from aioucx.testing.faults import Faults, Link
from aioucx.testing.loop import VirtualLoop
from aioucx.testing.network import Packet, VirtualNetwork
from aioucx.testing.sockets import WILDCARDS, SimulatedSocket, is_loopback
from aioucx.transport.link import Address

FREE_PORTS = range(32768, 61000)  # Linux's


class Internet(VirtualNetwork[str]):
    """Links between hosts, and from each to itself.

    Attributes:
        hosts: Those that are up, by address.
        cuts: The partitions, as pairs of addresses. `None` stands for any other host.
        drivers: The workers that have not stopped, oldest first.
    """

    def __init__(self, seed: int, faults: Faults) -> None:
        super().__init__(seed, faults)
        self.loop = VirtualLoop(self)
        self.hosts: dict[str, Host] = {}
        self.names: dict[str, list[str]] = {}
        self.cuts: set[tuple[str | None, str | None]] = set()
        self.drivers: dict[object, Driver] = {}
        self.descriptors = count(-2, -1)
        self.secrets = Random(f"{seed} secrets")

    def boot(self, address: str) -> "Host":
        if address not in self.hosts:
            self.hosts[address] = Host(self, address)
        return self.hosts[address]

    def carry(
        self, host: str, source: Address, destination: Address, datagrams: Iterable[bytes]
    ) -> None:
        link = self.link_to(host, destination)
        self.transmit(link, (Packet(source, destination, data, host) for data in datagrams))

    def link_to(self, host: str, destination: Address) -> Link:
        other = _host_of(destination, host)
        link = self.link(host, other)
        link.partitioned = bool(self.cuts) and self._is_cut(host, other)
        return link

    def deliver(self, *packets: Packet) -> None:
        for packet in packets:
            if host := self.hosts.get(_host_of(packet.destination, packet.host)):
                if receiver := host.socket_at(packet.destination):
                    receiver.handle_arrival(packet)
                elif not self._is_cut(host.address, packet.host):
                    self.call_at(self.now + self.faults.delay, partial(self._refuse, packet))

    def _refuse(self, packet: Packet) -> None:
        if (host := self.hosts.get(packet.host)) and (sender := host.socket_at(packet.source)):
            sender.handle_refusal(packet)

    def _is_cut(self, one: str, other: str) -> bool:
        pairs = (one, other), (other, one), (one, None), (other, None)
        return (None, None) in self.cuts or (one != other and not self.cuts.isdisjoint(pairs))


class Host(System):
    """One machine, until it crashes. Another then takes its address."""

    is_real = False

    def __init__(self, internet: Internet, address: str) -> None:
        self.clock = internet.loop.time
        self.internet = internet
        self.address = address
        self._bound: dict[int, list[SimulatedSocket]] = {}

    @property
    def is_up(self) -> bool:
        return self.internet.hosts.get(self.address) is self

    def has_address(self, address: str) -> bool:
        return address == self.address or is_loopback(address)

    def socket_at(self, address: Address) -> SimulatedSocket | None:
        for bound in self._bound.get(address[1], ()):
            if bound.covers(address[0]):
                return bound
        return None

    def unbind(self, closed: SimulatedSocket) -> None:
        self.internet.drivers.pop(closed, None)
        port = closed.address[1]
        self._bound[port].remove(closed)
        if not self._bound[port]:
            del self._bound[port]

    def crash(self) -> None:
        internet = self.internet
        del internet.hosts[self.address]
        for task in internet.loop.pending_tasks():
            if internet.loop.tasks[task] is self:
                task.cancel()
        for driver in list(internet.drivers.values()):
            if driver.system is self:
                driver.crash()

    # What a worker takes from the world.

    def random_bytes(self, count: int) -> bytes:
        return self.internet.secrets.randbytes(count)

    def bind(self, candidate: Candidate, config: Config) -> SimulatedSocket:
        family, (address, port, *rest) = candidate
        if address not in WILDCARDS and not self.has_address(address):
            advice = f'this code runs on another host: put it inside `with net.host("{address}"):`'
            raise OSError(errno.EADDRNOTAVAIL, advice)
        port = port or self._free_port()
        made = SimulatedSocket(self, family, (address, port, *rest), config)
        for other in self._bound.get(port, ()):
            if other.covers(address) or made.covers(other.address[0]):
                raise _os_error(errno.EADDRINUSE)
        self._bound.setdefault(port, []).append(made)
        return made

    def resolve(self, host: str, port: int) -> list[Candidate]:
        if found := names.literal(host, port):
            return found
        known = {_canonical(name): listed for name, listed in self.internet.names.items()}
        listed = known.get(_canonical(host), [])
        if isinstance(listed, str):
            raise TypeError(f"names[{host!r}] must be a list of addresses, not a str")
        for address in listed:
            if not (candidates := names.literal(address, port)):
                raise ValueError(f"names[{host!r}] has {address!r}, which is not an IP address")
            found += candidates
        if not found:
            error = socket.gaierror(socket.EAI_NONAME, "it is not in the simulation's names")
            raise ConnectError(f"unknown host {host!r}: {error}") from error
        return sorted(found, key=lambda candidate: candidate[0])

    def source_for(self, candidate: Candidate) -> str:
        peer = names.plain_address(candidate[1])[0]
        if is_loopback(peer) or peer in WILDCARDS:
            return "::1" if ":" in peer else "127.0.0.1"
        if (":" in peer) != (":" in self.address):
            raise OSError(errno.ENETUNREACH, f"no route: {os.strerror(errno.ENETUNREACH)}")
        return self.address

    def host_name(self) -> str:
        return self.address

    def handle_started(self, driver: Driver) -> None:
        self.internet.drivers[driver.socket] = driver

    def _free_port(self) -> int:
        first = self.internet.secrets.randrange(len(FREE_PORTS))
        for step in range(len(FREE_PORTS)):
            if (port := FREE_PORTS[first - step]) not in self._bound:
                return port
        raise _os_error(errno.EADDRINUSE)


def _host_of(address: Address, sender: str) -> str:
    host: str = address[0]
    return sender if is_loopback(host) else host


def _canonical(name: str) -> str:
    return name.strip().lower().removesuffix(".")


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
