"""What mypy must make of a stub. It reports an `ignore` comment that hides no error."""

from collections.abc import AsyncIterator
from typing import Protocol, assert_type

from aioucx import rpc


class Shop:
    async def price(self, item: str) -> float:
        return 2.5

    async def items(self) -> AsyncIterator[str]:
        yield "tea"


class Till(Protocol):
    async def total(self, numbers: AsyncIterator[int]) -> int: ...


async def use(client: rpc.Client, numbers: AsyncIterator[int]) -> None:
    shop = client.options(timeout=2).stub(Shop)
    assert_type(await shop.price("tea"), float)
    assert_type(await anext(shop.items()), str)
    assert_type(await client.stub(Till).total(numbers), int)
    await shop.price(5)  # type: ignore[arg-type]
    await shop.prize("tea")  # type: ignore[attr-defined]
    await client.stub(Till).total([1, 2])  # type: ignore[arg-type]
