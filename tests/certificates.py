"""Key files and contexts for the tests of TLS, made once in each process."""

import atexit
import shutil
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

DAY = timedelta(days=1)
NAMES = ("localhost", "127.0.0.1", "::1")


@cache
def directory():
    path = Path(tempfile.mkdtemp(prefix="aioucx-keys-"))
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def self_signed(days=30, padding=0, password=None):
    """A key and its certificate, as PEM. Ed25519's signatures have one size, so a seed replays."""
    key, now = ed25519.Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "cluster")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - 10 * DAY, now + days * DAY
    )
    if padding:
        builder = builder.add_extension(x509.SubjectAlternativeName(_filler(padding)), False)
    encryption = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    pem = serialization.Encoding.PEM
    return (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption),
        builder.sign(key, None).public_bytes(pem),
    )


@cache
def key_file(name="cluster", padding=0):
    """The path of a key file, whose certificate is at least `padding` bytes long."""
    path = directory() / f"{name}-{padding}.pem"
    return str(write_private(path, b"".join(self_signed(padding=padding))))


def write_private(path, content):
    path.touch(mode=0o600)
    path.write_bytes(content)
    return path


def authority(name="ours"):
    return _authority(name)


@cache
def _authority(name):
    return trustme.CA(organization_name=name)


def issue(*names, by="ours", expired=False, **details):
    if expired:
        now = datetime.now(UTC)
        details |= {"not_before": now - 2 * DAY, "not_after": now - DAY}
    return authority(by).issue_cert(*names or NAMES, **details)


def long_chain(size):
    """A server's certificate behind two intermediates, which together take `size` bytes or more."""
    issuer = authority().create_child_ca().create_child_ca()
    return issuer.issue_cert(*NAMES, *(each.value for each in _filler(size)))


def server_context(certificate=None, clients=False):
    """With `clients`, it demands a certificate of our authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (certificate or issue()).configure_cert(context)
    if clients:
        context.verify_mode = ssl.CERT_REQUIRED
        authority().configure_trust(context)
    return context


def client_context(certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority().configure_trust(context)
    if certificate is not None:
        certificate.configure_cert(context)
    return context


def _filler(size):
    return [x509.DNSName(f"{index:050}.example") for index in range(-(-size // 60))]
