"""Which methods of a class are remote ones: what a server serves of it, and what a stub has."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

Methods = Mapping[str, Callable[..., Any]]
Kind = Literal["call", "stream"]

# An annotation may be text that cannot be evaluated here, so only its outermost name is read.
_RETURNS_STREAM = re.compile(r"[\w.'\"]*\bAsync(Iterator|Iterable|Generator)\b")
_RETURNS_RESULT = re.compile(r"[\w.'\"]*\b(Awaitable|Coroutine)\b")


def methods_to_serve(target: object, interface: object) -> Methods:
    if isinstance(target, Mapping):
        offered = dict(target)
        if interface is not None:
            offered = {name: offered.get(name) for name in _declared_by(interface)}
    elif isinstance(target, type):
        raise TypeError(f"serve an instance of {target.__name__}, not the class")
    else:
        names = _declared_in([type(target)]) if interface is None else _declared_by(interface)
        offered = {name: getattr(target, name, None) for name in names}
        if not offered:
            raise TypeError(
                "methods must map names to functions, or be an object with public async methods; "
                f"the class {type(target).__name__} defines none (inherited ones need interface=)"
            )
    for name, method in offered.items():
        if interface is not None and method is None:
            raise TypeError(f"the interface has the method {name!r}, and what is served lacks it")
        if not isinstance(name, str) or not callable(method):
            raise TypeError(f"methods must map names to functions, not {name!r} to {method!r}")
    return offered


class Stub:
    """Has a function for each remote method of a class, which makes that call."""

    def __init__(
        self, interface: object, call: Callable[..., object], stream: Callable[..., object]
    ) -> None:
        for name, kind in _declared_by(interface).items():
            setattr(self, name, functools.partial(call if kind == "call" else stream, name))

    def __repr__(self) -> str:
        return f"<Stub with {', '.join(vars(self))}>"


def _declared_by(interface: object) -> dict[str, Kind]:
    if not isinstance(interface, type):
        raise TypeError(f"an interface must be a class, not {interface!r}")
    if not (declared := _declared_in(interface.__mro__)):
        raise TypeError(f"the interface {interface.__name__} has no public async methods")
    return declared


def _declared_in(classes: Iterable[type]) -> dict[str, Kind]:
    members: dict[str, object] = {}
    for each in classes:
        members = dict(vars(each)) | members
    public = {name: member for name, member in members.items() if not name.startswith("_")}
    return {name: kind for name, member in public.items() if (kind := _kind_of(member))}


def _kind_of(member: Any) -> Kind | None:
    """Looks through decorators, and runs none of the class's code."""
    if isinstance(member, functools.partialmethod | functools.singledispatchmethod):
        return _kind_of(member.func)
    if isinstance(member, staticmethod | classmethod):
        return _kind_of(member.__func__)
    if isinstance(member, type) or not callable(member):
        return None
    function = member if inspect.isroutine(member) else type(member).__call__
    returns = _return_annotation(function)
    if inspect.isasyncgenfunction(function) or _RETURNS_STREAM.match(returns):
        return "stream"
    if inspect.iscoroutinefunction(function) or _RETURNS_RESULT.match(returns):
        return "call"
    return _kind_of(inspect.getattr_static(member, "__wrapped__", None))


def _return_annotation(function: object) -> str:
    try:
        return str(getattr(function, "__annotations__", {}).get("return"))
    except NameError as error:  # since Python 3.14, for a name imported only for type checkers
        return error.name or ""
