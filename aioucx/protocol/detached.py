"""The limit on sends that were copied so that a handler could return."""

from aioucx.protocol.flow import MESSAGE_OVERHEAD

MAX_DETACHED = 512 * 1024 * 1024  # bytes in one worker


class DetachedSends:
    """Each sender may take half of what the others have left, so a stuck peer blocks no other."""

    __slots__ = ("_by_sender", "_total")

    def __init__(self) -> None:
        self._by_sender: dict[object, int] = {}
        self._total = 0

    def has_room(self, sender: object, size: int) -> bool:
        cost = size + MESSAGE_OVERHEAD
        return self._total + self._by_sender.get(sender, 0) + 2 * cost <= MAX_DETACHED

    def add(self, sender: object, size: int) -> None:
        self._total += size + MESSAGE_OVERHEAD
        self._by_sender[sender] = self._by_sender.get(sender, 0) + size + MESSAGE_OVERHEAD

    def remove(self, sender: object, size: int) -> None:
        self._total -= size + MESSAGE_OVERHEAD
        self._by_sender[sender] -= size + MESSAGE_OVERHEAD

    def remove_all(self, sender: object) -> None:
        self._total -= self._by_sender.pop(sender, 0)
