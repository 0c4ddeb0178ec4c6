"""`aioucx call`: one remote call from the shell, with JSON for its arguments and its result."""

import base64
import json
import math
import ssl
from pathlib import Path
from typing import Annotated, Any

import uvloop
from typer import Argument, Option

from aioucx import rpc, units
from aioucx.cli.errors import CommandError
from aioucx.cli.options import load_config, parser
from aioucx.config import changed

CONTEXT_SETTINGS = {"ignore_unknown_options": True}  # so that an argument may be a negative number

_TIME_TO_EXPLAIN = 0.9  # of the time-out, so that a failed connection is reported with its cause


def call(
    address: Annotated[str, Argument(metavar="HOST:PORT", help="The server.")],
    method: Annotated[str, Argument(help="The method's name.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[ARG]...", help="JSON values. A bare word is text.")
    ] = None,
    keywords: Annotated[
        list[str] | None, Option("-k", "--keyword", metavar="NAME=ARG", help="A keyword argument.")
    ] = None,
    metadata: Annotated[
        list[str] | None,
        Option("-m", "--metadata", metavar="NAME=TEXT", help="The call's metadata."),
    ] = None,
    stream: Annotated[bool, Option("--stream", help="Print a stream, an item a line.")] = False,
    timeout: Annotated[
        str | None,
        Option("-t", "--timeout", metavar="TIME", help="By default 10s, or inf for a stream."),
    ] = None,
    authority: Annotated[
        Path | None,
        Option("--ca", exists=True, dir_okay=False, help="Use TLS, and trust this authority."),
    ] = None,
    certificate: Annotated[
        Path | None,
        Option(
            "--cert", exists=True, dir_okay=False, help="Use TLS, with this certificate and key."
        ),
    ] = None,
) -> None:
    """Call a method of an RPC server, and print its result as JSON."""
    host, port = parser(_parse_address, "HOST:PORT")(address)
    args = [parser(_parse_value, "ARG")(each) for each in arguments or ()]
    kwargs = {
        name: parser(_parse_value, "--keyword")(value)
        for name, value in map(parser(_parse_pair, "--keyword"), keywords or ())
    }
    labels = dict(map(parser(_parse_pair, "--metadata"), metadata or ()))
    limit = parser(_parse_timeout, "--timeout")(timeout or ("inf" if stream else "10s"))
    config = load_config()
    config = changed(config, connect_timeout=min(config.connect_timeout, _TIME_TO_EXPLAIN * limit))

    async def run() -> None:
        tls = _tls_context(authority, certificate)
        async with rpc.Client(host, port, config=config, ssl=tls) as client:
            view = client.options(timeout=limit, metadata=labels)
            if stream:
                async for item in view.stream(method, *args, **kwargs):
                    _print(item)
            else:
                _print(await view.call(method, *args, **kwargs))

    try:
        uvloop.run(run())
    except rpc.RemoteError as error:
        text = str(error).replace("use stream(), not call()", "add --stream")
        raise CommandError(text.replace("use call(), not stream()", "leave out --stream")) from None
    except ValueError as error:  # an argument or the metadata cannot travel
        raise CommandError(str(error)) from None


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = (part.strip() for part in text.rpartition(":"))
    if not (host and port.isdecimal() and 0 < int(port) <= 0xFFFF):
        raise ValueError("expected a host and a port, such as node1:9000 or [::1]:9000")
    return host.removeprefix("[").removesuffix("]"), int(port)


def _parse_value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        if text.startswith("-"):
            raise ValueError(f"there is no such option; as text, write '\"{text}\"'") from None
        if text.lstrip().startswith(("{", "[", '"')):
            raise ValueError(f"it is not JSON: {error}") from None
        return text


def _parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise ValueError("expected NAME=VALUE")
    return name.strip(), value


def _parse_timeout(text: str) -> float:
    if not (seconds := units.parse_timeout(text)):
        raise ValueError("must be more than 0, or inf for no limit")
    return seconds


def _tls_context(authority: Path | None, certificate: Path | None) -> ssl.SSLContext | None:
    if authority is None and certificate is None:
        return None
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate is not None:
            context.load_cert_chain(certificate)
    except ssl.SSLError as error:
        raise CommandError(f"--ca or --cert is not a PEM file of that kind: {error}") from None
    return context


def _print(value: object) -> None:
    print(json.dumps(_as_json(value)), flush=True)


def _as_json(value: Any) -> Any:
    """The nearest that JSON has: lists for arrays, base64 for bytes, and otherwise text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    match value:
        case dict():
            return {_as_key(key): _as_json(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [_as_json(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | str() | int() | float():
            return value
    return str(value)


def _as_key(key: object) -> str:
    return plain if isinstance(plain := _as_json(key), str) else json.dumps(plain)
