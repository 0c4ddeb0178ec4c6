"""A UDP socket on a port that several workers share, and its part in keeping the steering right.

The kernel numbers a port's sockets in the order in which they came. When one closes, the last takes
its index. That is followed here. But if several die unseen, the order of their deaths is unknown:
a worker then finds its index by whose datagrams it gets.
"""

import contextlib
import os
import secrets
import socket
from collections.abc import Callable

from aioucx.errors import UnsupportedError
from aioucx.net import steering
from aioucx.net.linux import QueuedError
from aioucx.net.roster import SECRET_SIZE, Roster, Table
from aioucx.net.udp import UdpSocket
from aioucx.transport.link import Address

JOIN_TIMEOUT = 5.0  # seconds of waiting for the table's lock, which is held for microseconds
CHANGE_TIMEOUT = 0.1  # the same for a later change, which another worker can make up for


class SharedSocket(UdpSocket):
    """Its *siblings* are the port's other sockets.

    Attributes:
        on_errors: Is shown what `read_errors` takes, as the kernel tells any socket of the port.
    """

    is_shared = True

    def __init__(self, family: socket.AddressFamily, address: Address, size: int, plain: bool):
        if not steering.is_supported():
            raise UnsupportedError("reuse_port needs SO_ATTACH_REUSEPORT_CBPF, which is not here")
        self.tag = steering.NO_TAG
        self.is_listening = self._is_closed = False
        self.on_errors: Callable[[list[QueuedError]], None] = lambda errors: None
        self._pid = os.getpid()
        with contextlib.ExitStack() as self._undo:
            super().__init__(family, address, size, plain)
            self._undo.pop_all()

    def table(self) -> Table:
        return self._roster.read()

    def has_sibling(self, tag: int) -> bool:
        return not self._is_closed and self._roster.is_alive(tag)

    def listening_siblings(self) -> list[int]:
        return [] if self._is_closed else [*filter(self._roster.is_listening, self.table().members)]

    def set_listening(self, is_listening: bool) -> None:
        if is_listening != self.is_listening and not self._is_closed:
            self.is_listening = is_listening
            self._roster.set_listening(self.tag, is_listening)
            self.refresh(CHANGE_TIMEOUT)

    def refresh(self, timeout: float = 0) -> None:
        """Steer by who lives and who listens now."""
        with contextlib.suppress(OSError), self._roster.locked(timeout):
            table = self.table()
            self._publish(table, self._survivors(table))

    def correct(self, tag: int, version: int) -> None:
        """What was for `tag` has come here. If the table has not changed, we have its index."""
        with contextlib.suppress(OSError), self._roster.locked(0):
            table = self.table()
            members = self._survivors(table)
            if (table.version, table.members) == (version, bytes(members)) and tag in members:
                ours, theirs = members.index(self.tag), members.index(tag)
                members[ours], members[theirs] = tag, self.tag
            self._publish(table, members)

    def read_errors(self) -> list[QueuedError]:
        if errors := super().read_errors():
            self.on_errors(errors)
        return errors

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if os.getpid() == self._pid:  # a forked child only lets go of its copies
            with contextlib.suppress(OSError), self._roster.locked(CHANGE_TIMEOUT):
                self._leave()
        super().close()
        self._roster.close()

    def _bind(self, address: Address) -> None:
        """The first binds as if alone, so that it joins no other program's sockets."""
        if needs_port := not address[1]:
            self.raw.bind(address)
            address = self.raw.getsockname()
        self._roster = Roster(address)
        self._undo.callback(self._roster.close)
        self._undo.callback(self.raw.close)
        with self._roster.locked(JOIN_TIMEOUT):
            self._join(None if needs_port else address)

    def _join(self, address: Address | None) -> None:
        table = self.table()
        if not (members := self._survivors(table)):
            table = Table(secrets.token_bytes(SECRET_SIZE), 0, b"", b"")
        self.tag, self.secret = self._roster.enrol(), table.secret
        self.raw.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, bool(members))
        try:
            if address is not None:
                self.raw.bind(address)
        except OSError:
            if not members:
                self._roster.delete()
            raise
        self.raw.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        self._publish(table, [*members, self.tag])

    def _leave(self) -> None:
        table = self.table()
        members = self._survivors(table)
        _remove(members, self.tag)
        if members:
            self._publish(table, members)
        else:
            self._roster.delete()
        super().close()  # before the table is unlocked, so that no newcomer miscounts

    def _survivors(self, table: Table) -> list[int]:
        members = list(table.members)
        for tag in table.members:
            if tag != self.tag and not self._roster.is_alive(tag):
                _remove(members, tag)
        return members

    def _publish(self, table: Table, members: list[int]) -> None:
        listeners = bytes(tag for tag in members if self._listens(tag))
        if (table.members, table.listeners) != (bytes(members), listeners):
            if members != [self.tag]:  # a lone socket gets everything, and may have no group yet
                steering.steer(self.raw, members, listeners)
            self._roster.write(Table(table.secret, table.version + 1, bytes(members), listeners))

    def _listens(self, tag: int) -> bool:
        return self.is_listening if tag == self.tag else self._roster.is_listening(tag)


def _remove(members: list[int], tag: int) -> None:
    """As the kernel does."""
    members[members.index(tag)] = members[-1]
    members.pop()
