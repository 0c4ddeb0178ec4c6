"""Turns `ssl=`, `server_hostname=` and `key_file` into the credentials of a connection."""

from functools import lru_cache
from ssl import (
    CERT_NONE,
    MemoryBIO,
    SSLContext,
    SSLError,
    TLSVersion,
    create_default_context,
    get_default_verify_paths,
)

from aioucx.base import arguments
from aioucx.config import Config
from aioucx.config.credentials import Credentials, describe, load_key_file
from aioucx.errors import ConfigError
from aioucx.net import names


def check_key_file(config: Config) -> None:
    """It may have changed since the `Config` was made."""
    if config.key_file is not None:
        load_key_file(config.key_file)


def for_listening(ssl: SSLContext | None, config: Config) -> Credentials | None:
    """Those that `ssl=` asks for, if any."""
    if ssl is None or ssl is False:  # type: ignore[comparison-overlap]  # as asyncio takes it
        return None
    credentials = _checked(Credentials(_context(ssl, config), server_side=True))
    if ssl.verify_mode == CERT_NONE and ssl.cert_store_stats()["x509"]:
        raise ConfigError(
            "ssl: the context has loaded authorities, but asks for no client certificate, so it "
            "would let anyone in. Set its verify_mode to ssl.CERT_REQUIRED, or load no authority"
        )
    return credentials


def for_connecting(
    ssl: SSLContext | bool | None, server_hostname: str | None, host: str, config: Config
) -> Credentials | None:
    """Those that `ssl=` asks for, if any."""
    if ssl is None or ssl is False:
        if server_hostname is not None:
            raise ConfigError("server_hostname is only meaningful with ssl=")
        return None
    if server_hostname is None:
        if not arguments.text(host, "host"):
            raise ConfigError("with ssl= and no host, server_hostname is needed")
        server_hostname = host
    name = _name(arguments.text(server_hostname, "server_hostname"))
    context = _context(_system_context(get_default_verify_paths()) if ssl is True else ssl, config)
    return _checked(Credentials(context, server_side=False, hostname=name))


def _name(host: str) -> str | None:
    """As a certificate has it: with no brackets, scope or final dot."""
    return names.bare(host).partition("%")[0].removesuffix(".") or None


@lru_cache(maxsize=1)
def _system_context(paths: object) -> SSLContext:
    """Loading the authorities takes many milliseconds, so that is done once for these paths."""
    return create_default_context()


def _context(ssl: object, config: Config) -> SSLContext:
    if not isinstance(ssl, SSLContext):
        raise TypeError(f"ssl must be an ssl.SSLContext, not {type(ssl).__name__}")
    if config.key_file is not None:
        raise ConfigError(f"ssl= and key_file={config.key_file!r} cannot be used together")
    if 0 < ssl.maximum_version < TLSVersion.TLSv1_3:
        raise ConfigError("ssl: aioucx needs TLS 1.3, and the context's maximum_version is lower")
    return ssl


def _checked(credentials: Credentials) -> Credentials:
    """Refuse at once what no handshake could begin with."""
    # Older Pythons would let a context that checks names go without one, and check nothing.
    if credentials.context.check_hostname and credentials.hostname is None:
        if credentials.server_side:
            raise ConfigError("ssl: a server's context must not have check_hostname set")
        raise ConfigError("an empty server_hostname needs a context without check_hostname")
    try:
        credentials.start(MemoryBIO(), MemoryBIO())
    except SSLError as error:
        side = "server" if credentials.server_side else "client"
        raise ConfigError(f"ssl: a {side} cannot use this context: {describe(error)}") from None
    except ValueError as error:
        raise ConfigError(f"server_hostname={credentials.hostname!r}: {error}") from None
    return credentials
