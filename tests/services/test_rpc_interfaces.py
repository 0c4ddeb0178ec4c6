"""Serving an object, and calling it through a stub. `stub_types.py` has what mypy checks."""

import functools
from collections.abc import AsyncIterator
from typing import Protocol

import pytest

from aioucx import rpc


def passed_on(method):
    @functools.wraps(method)
    def wrapper(*args, **kwargs):
        return method(*args, **kwargs)

    return wrapper


class Base:
    async def inherited(self):
        return "inherited"


class Shop(Base):
    async def price(self, item, *, count=1):
        return len(item) * count

    async def items(self):
        yield "tea"

    @passed_on
    async def decorated(self):
        return "decorated"

    @passed_on
    @passed_on
    async def decorated_items(self):
        yield "cake"

    @staticmethod
    async def static():
        return "static"

    @classmethod
    async def of_class(cls):
        return cls.__name__

    dozen = functools.partialmethod(price, count=12)

    async def _private(self): ...

    def plain(self): ...

    @property
    def attribute(self):
        raise AssertionError("a property is not evaluated")


class Menu(Protocol):
    async def inherited(self) -> str: ...
    def items(self) -> "AsyncIterator[str]": ...


async def test_an_objects_own_public_async_methods_are_served_and_no_others(network):
    client = await network.served(Shop())
    shop = client.stub(Shop)
    assert await shop.price("tea", count=2) == 6
    results = [await each() for each in (shop.decorated, shop.static, shop.of_class)]
    assert results == ["decorated", "static", "Shop"]
    assert await shop.dozen("tea") == 36
    assert [await anext(shop.items()), await anext(shop.decorated_items())] == ["tea", "cake"]
    for name in "inherited", "_private", "plain", "attribute", "__init__":
        with pytest.raises(rpc.UnknownMethodError) as caught:
            await client.call(name)
        assert caught.value.type_name == "LookupError"
    assert not hasattr(shop, "plain")


async def test_an_interface_names_all_that_is_served(network):
    client = await network.served(Shop(), interface=Menu)
    menu = client.stub(Menu)
    assert await menu.inherited() == "inherited"
    assert [item async for item in menu.items()] == ["tea"]
    with pytest.raises(rpc.UnknownMethodError):
        await client.call("price", "tea")


async def test_what_cannot_be_served_is_refused_with_the_cause():
    class Heir(Shop): ...

    for target, interface, cause in [
        (Shop, None, "an instance of Shop"),
        (Heir(), None, "inherited ones need interface="),
        (Base(), Menu, "has the method 'items'"),
        ({"items": print}, Menu, "has the method 'inherited'"),
        (Shop(), Shop(), "must be a class"),
        (Shop(), int, "no public async methods"),
    ]:
        with pytest.raises(TypeError, match=cause):
            await rpc.serve(target, interface=interface)
