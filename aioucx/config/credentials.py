"""What one side of a TLS connection shows and trusts: a caller's context, or a key file."""

import contextlib
import os
import re
import shlex
import ssl
import stat
from dataclasses import dataclass
from functools import lru_cache

from aioucx import units
from aioucx.errors import ConfigError

MAX_KEY_FILE = 1024 * 1024  # bytes, so that a device or a dump is not read to its end
_PEM_LABEL = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----")


@dataclass(frozen=True, slots=True)
class Credentials:
    """How to start a TLS session.

    Attributes:
        hostname: For a client: the name that the server's certificate must have.
        key_file: The file that `context` was made from, unless it is a caller's.
    """

    context: ssl.SSLContext
    server_side: bool
    hostname: str | None = None
    key_file: str | None = None

    @property
    def verifies_peer(self) -> bool:
        """Whether every peer must show a certificate that we trust."""
        mode = self.context.verify_mode
        return mode == ssl.CERT_REQUIRED if self.server_side else mode != ssl.CERT_NONE

    def start(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO) -> ssl.SSLObject:
        return self.context.wrap_bio(incoming, outgoing, self.server_side, self.hostname)


def key_file_path(value: object) -> str | None:
    """An absolute path, which child processes can use too. An empty one is `None`."""
    try:
        path = units.parse_path(value)
    except ValueError:
        raise ConfigError(f"key_file: expected a path, not {type(value).__name__}") from None
    if path is not None and ("-----BEGIN" in path or "\n" in path):
        raise ConfigError("key_file: expected the path of a file, and not its content")
    return path


def load_key_file(path: str, variable: str | None = None) -> tuple[Credentials, Credentials]:
    """A client's and a server's credentials, which accept only a holder of the same file.

    Raises:
        ConfigError: The file is missing, unreadable, open to other users, or not a key with its
            own certificate.
    """
    try:
        with open(path, "rb") as file:
            credentials = _load(path, file.read(MAX_KEY_FILE))
            _check_access(path, os.fstat(file.fileno()))
            return credentials
    except FileNotFoundError:
        problem = "the file does not exist"
    except OSError as error:
        problem = f"the file cannot be read: {error.strerror}"
    except ValueError as error:
        problem = str(error)
    source = f" (from {variable})" if variable else ""
    raise ConfigError(f"key_file={path!r}{source}: {problem}")


def describe(error: Exception) -> str:
    """OpenSSL's reason for an error, without the place in its source."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return error.verify_message.rstrip(".")
    if isinstance(error, ssl.SSLError) and (reason := getattr(error, "reason", None)):
        return str(reason).lower().replace("_", " ")
    return repr(error) if not isinstance(error, ssl.SSLError) else str(error.strerror or error)


def _check_access(path: str, status: os.stat_result) -> None:
    """A mounted secret is root's and readable by all, which is how its container gets at it."""
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        fault = "other users can replace its key"
    elif status.st_mode & stat.S_IROTH and status.st_uid != 0:
        fault = "every user can read it"
    else:
        return
    mode = stat.S_IMODE(status.st_mode)
    raise ValueError(f"{fault}, as its mode is {mode:o}. Run `chmod 600 {shlex.quote(path)}`")


@lru_cache(8)  # by content, as each `connect` makes a worker, and loading takes milliseconds
def _load(path: str, content: bytes) -> tuple[Credentials, Credentials]:
    labels = _PEM_LABEL.findall(content)
    if not labels:
        raise ValueError("it is not a PEM file with a private key and a certificate")
    if not any(label.endswith(b"PRIVATE KEY") for label in labels):
        raise ValueError("it has no private key")
    certificates = sum(label.endswith(b"CERTIFICATE") for label in labels)
    if not certificates:
        raise ValueError("it has no certificate")
    if certificates > 1:  # an authority among them would let in all that it has signed
        raise ValueError(f"it has {certificates} certificates, and needs one that is self-signed")
    try:
        client = Credentials(_context(ssl.PROTOCOL_TLS_CLIENT, path), False, key_file=path)
        server = Credentials(_context(ssl.PROTOCOL_TLS_SERVER, path), True, key_file=path)
        server.context.num_tickets = 0
        _test_handshake(client, server)
    except ssl.SSLCertVerificationError as error:
        problem = f"its certificate must be valid and self-signed: {describe(error)}"
        raise ValueError(problem) from None
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ValueError("its private key does not belong to its certificate") from None
        problem = describe(error) if error.reason else "the PEM text is damaged"
        raise ValueError(f"its key or certificate cannot be used: {problem}") from None
    return client, server


def _context(protocol: int, path: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(path, password=_refuse_password)
    context.load_verify_locations(path)
    return context


def _refuse_password() -> str:
    """Without this, OpenSSL would ask at the terminal."""
    raise ValueError("its private key is encrypted with a password")


def _test_handshake(client: Credentials, server: Credentials) -> None:
    """Shake hands in memory, so that a file that can never work is refused before any peer is."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    for side in (client.start(down, up), server.start(up, down)) * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
