"""The listener's side of the handshake, which keeps nothing until a client echoes a fresh value."""

import hashlib
import hmac
import struct
from collections.abc import Callable

from aioucx.transport.link import Address
from aioucx.wire.handshake import COOKIE_SIZE, Refusal

SECRET_LIFETIME = 15.0  # seconds; a cookie is good under its own secret and the next
MAX_SPENT = 20_000  # handshakes remembered under one secret
_STAMP = struct.Struct("<d")


class Cookies:
    """Makes and checks cookies, and lets each open at most one connection.

    The verdict on a handshake is remembered for as long as its cookie is good, so a replay finds
    either that verdict or a dead cookie.
    """

    def __init__(self, random_bytes: Callable[[int], bytes], prefix: bytes = b"") -> None:
        self._prefix = prefix  # which says whose they are, on a shared port
        self._random_bytes = random_bytes
        self._secrets: list[bytes] = []  # the newest first
        self._verdicts: list[dict[int, Refusal]] = []
        self._renewed_at = 0.0

    def make(self, address: Address, client_id: int, now: float) -> bytes:
        self._renew(now)
        return _sign(self._secrets[0], self._prefix + _STAMP.pack(now), address, client_id)

    def age(self, cookie: bytes, address: Address, client_id: int, now: float) -> float | None:
        """How long ago a good cookie was made, which bounds the round trip."""
        self._renew(now)
        stamp = cookie[: len(self._prefix) + _STAMP.size]
        good = (_sign(secret, stamp, address, client_id) for secret in self._secrets)
        if any(hmac.compare_digest(cookie, each) for each in good):
            return now - float(_STAMP.unpack_from(stamp, len(self._prefix))[0])
        return None

    def spend(self, client_id: int, verdict: Refusal) -> None:
        """Remember what to tell this client if it confirms again."""
        self._verdicts[0][client_id] = verdict

    def verdict(self, client_id: int) -> Refusal | None:
        return next((each[client_id] for each in self._verdicts if client_id in each), None)

    def _renew(self, now: float) -> None:
        age = now - self._renewed_at
        if not self._secrets or age > SECRET_LIFETIME or len(self._verdicts[0]) >= MAX_SPENT:
            kept = 1 if age < 2 * SECRET_LIFETIME else 0
            self._secrets = [self._random_bytes(32), *self._secrets[:kept]]
            self._verdicts = [{}, *self._verdicts[:kept]]
            self._renewed_at = now


def _sign(secret: bytes, stamp: bytes, address: Address, client_id: int) -> bytes:
    claim = stamp + f"{address[0]} {address[1]} {client_id}".encode()
    size = COOKIE_SIZE - len(stamp)
    return stamp + hashlib.blake2s(claim, key=secret, digest_size=size).digest()
