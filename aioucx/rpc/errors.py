"""How a method's exception travels, and what its caller raises for it."""

import contextlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import aioucx
from aioucx.rpc import wire
from aioucx.services.messages import decode, encode

_MAX_TEXT = 4096  # characters
_MAX_ARGS = 32 * 1024  # bytes
_MAX_ATTRIBUTES = 16 * 1024  # bytes of names and values together

ErrorTypes = dict[str, type[Exception]]


class RemoteError(aioucx.Error):
    """The method raised, or the server could not call it or send its result.

    Attributes:
        type_name: The name of the exception's class, such as `"KeyError"`.
        text: The exception's text, up to 4,096 characters. It is empty for an unauthenticated
            caller, unless the server lists the class in `errors`.
    """

    def __init__(self, type_name: str, text: str) -> None:
        super().__init__(type_name, text)
        self.type_name = type_name
        self.text = text

    def __str__(self) -> str:
        return f"{self.type_name}: {self.text}" if self.text else self.type_name


class UnknownMethodError(RemoteError):
    """The server has no method of that name. Its `type_name` is `"LookupError"`."""


def checked_types(errors: Iterable[type[Exception]]) -> ErrorTypes:
    """The classes of `errors=`, by the names under which they travel."""
    if not isinstance(errors, Iterable):
        raise TypeError(f"errors must be a list of exception classes, not {errors!r}")
    types: ErrorTypes = {}
    for kind in errors:
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise TypeError(f"errors must hold subclasses of Exception, not {kind!r}")
        if issubclass(kind, aioucx.Error | StopIteration | StopAsyncIteration):
            raise TypeError(
                f"errors cannot hold {kind.__name__}: "
                "a caller would take it for the end of its own connection or stream"
            )
        if types.setdefault(kind.__name__, kind) is not kind:
            raise ValueError(f"errors holds two classes with the name {kind.__name__}")
    return types


def pack_own(error: BaseException) -> bytes:
    """The reply for an error of the server's own. It names no classes, so none is built for it."""
    return encode((type(error).__name__, _text_of(error), [], None, {}))


def pack_raised(error: BaseException, listed: Iterable[type[Exception]], *, in_full: bool) -> bytes:
    """The reply for an exception of the program's. Unless it is `in_full`, it has only types."""
    names = [kind.__name__ for kind in type(error).__mro__[:-1]]
    if not in_full:
        return encode((names[0], "", names, encode([]), {}))
    # Listing a built-in class must not expose what libraries attach to its subclasses.
    is_declared = any(isinstance(error, kind) and kind.__module__ != "builtins" for kind in listed)
    attributes = _encoded_attributes(error) if is_declared else {}
    return encode((names[0], _text_of(error), names, _encoded_args(error), attributes))


def value_of(data: bytearray, types: ErrorTypes) -> Any:
    """The result or item in a reply. Raises the error that it holds instead."""
    reply = decode(data, "the server's reply")
    if type(reply) is list and len(reply) == 1:
        return reply[0]
    match reply:
        case int() if data == wire.EXPIRED:
            raise TimeoutError("the call timed out at the server")
        case ["LookupError", str(text), [], None, _]:
            raise UnknownMethodError("LookupError", text)
        case [str(type_name), str(text), list(names), bytes() | None as args, dict(attributes)]:
            remote = RemoteError(type_name, text)
            for kind in (types[name] for name in names if type(name) is str and name in types):
                if (error := _build(kind, _decoded_args(args, text))) is not None:
                    _set_attributes(error, attributes)
                    raise error from remote
            raise remote
    raise aioucx.DecodeError("the server's reply is neither a result nor an error")


def _text_of(error: BaseException) -> str:
    """An exception's text, in a form that can always be sent."""
    try:
        return str(error)[:_MAX_TEXT].encode(errors="backslashreplace").decode()
    except Exception:
        return "(its text cannot be shown)"


def _encoded_args(error: BaseException) -> bytes | None:
    with contextlib.suppress(Exception):
        if len(args := encode(error.args)) <= _MAX_ARGS:
            return args
    return None


def _decoded_args(encoded: bytes | None, text: str) -> tuple[object, ...]:
    with contextlib.suppress(aioucx.DecodeError):
        if encoded is not None and type(args := decode(encoded, "args")) is list:
            return tuple(args)
    return (text,)


def _encoded_attributes(error: BaseException) -> dict[str, bytes]:
    """Each is encoded alone, so that one that cannot travel does not cost the others."""
    attributes, room = {}, _MAX_ATTRIBUTES
    for name, value in vars(error).items():
        with contextlib.suppress(Exception):
            if not name.startswith("_"):
                encoded = encode(value)
                if (size := len(name.encode()) + len(encoded)) <= room:
                    attributes[name] = encoded
                    room -= size
    return attributes


def _set_attributes(error: Exception, attributes: dict[object, object]) -> None:
    """A peer may set public data, but may not hide a method."""
    for name, encoded in attributes.items():
        if not (isinstance(name, str) and isinstance(encoded, bytes)):
            continue
        if not name.startswith("_") and not callable(getattr(type(error), name, None)):
            with contextlib.suppress(aioucx.DecodeError):
                vars(error)[name] = decode(encoded, "an attribute")


def _build(kind: type[Exception], args: tuple[object, ...]) -> Exception | None:
    """An instance of exactly this class. Its constructor need not take its own `args`."""
    for construct in partial(kind, *args), partial(kind.__new__, kind):
        with contextlib.suppress(Exception):
            if type(error := construct()) is kind:  # `OSError` picks a subclass
                error.args = args
                return error
    return None
