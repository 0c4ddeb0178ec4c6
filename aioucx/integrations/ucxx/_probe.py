"""What `tag_probe` gives."""

import asyncio

import aioucx
from aioucx.integrations.ucxx.types import Tag


class TagProbeResult:
    """True if a message matched. If none did, its other attributes raise `AttributeError`."""

    def __init__(self, probe: aioucx.Probe | None, removed: bool) -> None:
        self._probe = probe
        self._claimable = removed and probe is not None

    def __bool__(self) -> bool:
        return self.matched

    @property
    def matched(self) -> bool:
        return self._probe is not None

    @property
    def sender_tag(self) -> Tag:
        return Tag(self._found().tag)

    @property
    def length(self) -> int:
        return self._found().size

    @property
    def handle(self) -> int | None:
        """A number while `recv_with_handle` can take the message, else `None`."""
        probe = self._found()
        return id(probe) if self._claimable else None

    async def recv_into(self, buffer: memoryview) -> aioucx.Message[memoryview]:
        """Spend the handle, unless this is cancelled."""
        if not self._claimable:
            raise RuntimeError("a handle comes from a tag_probe(remove=True) that matched, once")
        self._claimable = False
        try:
            return await self._found().recv_into(buffer)
        except asyncio.CancelledError:
            self._claimable = True
            raise

    def _found(self) -> aioucx.Probe:
        if self._probe is None:
            raise AttributeError("no message matched")
        return self._probe
