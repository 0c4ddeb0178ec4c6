"""`aioucx keygen`: make a key file."""

import os
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from aioucx.errors import ConfigError

CLOCK_SKEW = timedelta(days=1)  # a host whose clock is behind must take the key at once
LIFETIME = timedelta(days=3653)  # ten years


def keygen(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write the key file.")],
) -> None:
    """Make a key file, with which hosts and users let each other in.

    Copy it to each host as you would a password, and name it in AIOUCX_KEY_FILE. It is valid for
    ten years. A file that exists is never overwritten.
    """
    path = Path(os.path.abspath(os.path.expanduser(file)))
    try:
        _write_private(path, _make_key())
    except FileExistsError:
        raise ConfigError(f"{path} exists already. Remove it, or choose another name") from None
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    print("Wrote the key file. Copy it to each host as you would a password, and set this on each:")
    print(f"export AIOUCX_KEY_FILE={shlex.quote(str(path))}")


def _make_key() -> bytes:
    """A private key and its self-signed certificate, as PEM."""
    from cryptography import x509  # no other command needs it
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "aioucx")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .sign(key, None)
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private + certificate.public_bytes(Encoding.PEM)


def _write_private(path: Path, content: bytes) -> None:
    """Nobody else can read the file at any time, and no half-written one is left."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise
