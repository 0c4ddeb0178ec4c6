"""The tag types of ucxx."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tag:
    """A 64-bit tag, as it travels."""

    value: int


@dataclass(frozen=True)
class TagMask:
    """The bits of a tag that must match."""

    value: int


TagMaskFull = TagMask(2**64 - 1)
