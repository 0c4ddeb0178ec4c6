"""Every setting: its type, default, limits and documentation, and where its value comes from."""

import difflib
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Literal

from aioucx import units
from aioucx.config.credentials import load_key_file
from aioucx.config.kinds import (
    COUNT,
    DIRECTORY,
    FRACTION,
    KEY_FILE,
    MAX_SECONDS,
    PAUSE,
    PERCENTAGE,
    RATE,
    SIZE,
    SWITCH,
    THRESHOLD,
    TIME,
    TIMEOUT,
    Kind,
    parse_rndv_thresh,
    thresholds,
)
from aioucx.errors import ConfigError
from aioucx.units import GIB, KIB, MIB

LEAST_BUDGET = 64 * KIB

PREFIX = "AIOUCX_"


@dataclass(frozen=True)
class Setting:
    """What is known about one field of `Config`."""

    name: str
    default: Any
    kind: Kind
    doc: str
    ucx_variables: tuple[str, ...]

    @property
    def variable(self) -> str:
        """The environment variable that sets it."""
        return PREFIX + self.name.upper()

    def parse(self, value: object, origin: str | None = None) -> Any:
        """Check and convert a value, which came from the variable `origin` if there is one."""
        try:
            return self.kind.parse(value)
        except ConfigError:  # its value is not to be repeated
            raise
        except ValueError as error:
            source = f" (from {origin})" if origin else ""
            raise ConfigError(f"{self.name}={value!r}{source}: {error}") from None

    def show(self, value: object) -> str:
        """A parsed value as a person would type it."""
        return self.kind.show(value)

    def source(self, environ: Mapping[str, str], *, ucx: bool = False) -> str | None:
        """The variable that decides it, if any. An empty one counts as unset."""
        variables = (self.variable, *self.ucx_variables) if ucx else (self.variable,)
        return next((name for name in variables if units.fold(environ.get(name, ""))), None)


def _setting(default: object, kind: Kind, doc: str, *ucx_variables: str) -> Any:
    return field(
        default=default, metadata={"kind": kind, "doc": doc, "ucx_variables": ucx_variables}
    )


@dataclass(frozen=True, kw_only=True, init=False)
class Config:
    """A worker's settings. `aioucx info -cf` lists them with their documentation.

    Give sizes, times and rates as numbers (bytes, seconds, bytes a second) or as people type them:
    `"8k"`, `"1.5 MiB"`, `"10ms"`, `"2 GB/s"`. A time may be a `timedelta`, and a timeout
    `math.inf`. The attributes hold the numbers. An argument overrides the variable `AIOUCX_<NAME>`.

    Raises:
        ConfigError: A name is unknown, or a value makes no sense.
    """

    flow_control: str = _setting(
        "credit",
        Kind(units.fold).where(
            lambda mode: mode in ("credit", "window", "none"), "credit, window or none"
        ),
        "How this worker slows its senders: credit reserves memory for them, window is UCX's "
        "scheme, and none sends no grants.",
    )
    recv_budget: int = _setting(
        64 * MIB,
        SIZE.at_least(LEAST_BUDGET),
        "The most memory that unread messages may take, over all of a worker's endpoints.",
    )
    socket_buffer: int = _setting(
        4 * MIB,
        SIZE.at_least(32 * KIB).at_most(GIB),
        "The size to request for the socket's send and receive buffers. The kernel may give less.",
    )
    max_message_size: int = _setting(
        16 * GIB,
        SIZE.at_least(1),
        "The largest message that recv accepts, unless the call passes max_size.",
    )
    accept_backlog: int = _setting(
        128,
        COUNT.at_least(1),
        "How many connections may wait for accept() before more are refused.",
    )
    mtu: int | Literal["auto"] = _setting(
        "auto",
        SIZE.at_least(1280).at_most(64 * KIB).or_words("auto"),
        "The largest IP packet to send. With auto, the route's MTU is used.",
    )
    plain_socket: bool = _setting(
        False,
        SWITCH,
        "Do without GSO, GRO and the error queue, even where the kernel has them.",
    )
    poll_time: float | Literal["auto"] = _setting(
        "auto",
        TIME.or_words("auto"),
        "How long to poll the socket after activity, before sleeping. 0 never polls.",
    )
    progress: str = _setting(
        "loop",
        Kind(units.fold).where(lambda mode: mode in ("loop", "thread"), "loop or thread"),
        "With loop, only the event loop moves data. With thread, a background thread also does "
        "while the loop is blocked.",
    )
    key_file: str | None = _setting(
        None,
        KEY_FILE,
        "A PEM file with a key and its self-signed certificate. Every connection then uses TLS, "
        "and needs the same file at its other end.",
    )
    insecure: bool = _setting(
        False,
        SWITCH,
        "Talk to other users and other hosts without TLS. Anyone who can reach the port can then "
        "connect. It does not turn off a key_file or ssl=.",
    )
    connect_timeout: float = _setting(10.0, TIMEOUT, "How long a connect waits for an answer.")
    keepalive: float = _setting(
        2.0,
        TIMEOUT,
        "How often to ping a quiet peer.",
        "UCX_KEEPALIVE_INTERVAL",
    )
    peer_timeout: float = _setting(
        300.0,
        TIMEOUT,
        "How long a peer may stay silent before its connection fails.",
        "UCX_UD_TIMEOUT",
    )
    close_timeout: float = _setting(
        None,
        TIMEOUT,
        "How long close waits for a peer that takes no data. The default is peer_timeout.",
    )
    migration: bool = _setting(
        True,
        SWITCH,
        "Follow a peer whose address changes, as behind a NAT.",
    )
    rndv_thresh: int | str = _setting(
        "auto",
        Kind(parse_rndv_thresh, THRESHOLD.show),
        "Messages of this size or more go by rendezvous. With auto the cost lines decide, "
        "and with inf every message that can be eager is. intra:8k,inter:64k sets it separately "
        "for this host and for others.",
        "UCX_RNDV_THRESH",
    )
    rndv_perf_diff: float = _setting(
        1.0,
        PERCENTAGE.where(lambda percent: percent < 100, "below 100"),
        "The percentage taken off the cost of rendezvous, because it spares the receiver's "
        "memory. A negative one favours eager.",
        "UCX_RNDV_PERF_DIFF",
    )
    eager_overhead: float | Literal["auto"] = _setting(
        "auto", TIME.or_words("auto"), "The fixed cost of an eager message."
    )
    eager_bandwidth: float | Literal["auto"] = _setting(
        "auto", RATE.or_words("auto"), "The rate at which an eager message's bytes move."
    )
    rndv_overhead: float | Literal["auto"] = _setting(
        "auto", TIME.or_words("auto"), "The fixed cost of a rendezvous."
    )
    rndv_bandwidth: float | Literal["auto"] = _setting(
        "auto", RATE.or_words("auto"), "The rate at which a rendezvous's bytes move."
    )
    fc_wnd_size: int = _setting(
        512,
        COUNT.at_least(1),
        "With window: how many messages an endpoint may send on one grant.",
        "UCX_RC_FC_WND_SIZE",
        "UCX_FC_WND_SIZE",
    )
    fc_soft_thresh: float = _setting(
        0.5,
        FRACTION,
        "With window: when this fraction of it is left, a sender asks for a grant on "
        "the next message back.",
        "UCX_RC_FC_SOFT_THRESH",
        "UCX_FC_SOFT_THRESH",
    )
    fc_hard_thresh: float = _setting(
        0.25,
        FRACTION,
        "With window: when this fraction of it is left, a sender asks for a grant at once.",
        "UCX_RC_FC_HARD_THRESH",
        "UCX_FC_HARD_THRESH",
    )
    rx_queue_len: int = _setting(
        4095,
        COUNT.at_least(1),
        "With window or none: how many unread messages a worker holds before it sends RNR NAKs.",
        "UCX_RC_RX_QUEUE_LEN",
        "UCX_RX_QUEUE_LEN",
    )
    rnr_timeout: float = _setting(
        0.001,
        PAUSE,
        "With window or none: how long a sender pauses after an RNR NAK.",
        "UCX_RC_RNR_TIMEOUT",
        "UCX_RNR_TIMEOUT",
    )
    rnr_retry_count: int = _setting(
        7,
        COUNT.at_least(0).at_most(7),
        "With window or none: how often a refused message is sent again. 7 means for ever.",
        "UCX_RC_RNR_RETRY_COUNT",
        "UCX_RNR_RETRY_COUNT",
    )

    trace: str | None = _setting(
        None,
        DIRECTORY,
        "A directory in which each worker writes its protocol's events, for `aioucx trace`.",
    )
    trace_limit: int = _setting(
        64 * MIB, SIZE.at_least(4 * KIB), "The size at which a worker's trace stops."
    )

    def __init__(self, **settings: object) -> None:
        for name in sorted(settings.keys() - SETTINGS.keys()):
            nearest = closest(name.lower(), SETTINGS)
            hint = f"; did you mean {nearest}?" if nearest else ""
            raise ConfigError(f"there is no setting {name!r}{hint}")
        for name, setting in SETTINGS.items():
            if name in settings and not (settings[name] is None and setting.default is None):
                value = setting.parse(settings[name])
            elif variable := setting.source(os.environ):
                value = setting.parse(os.environ[variable], variable)
            else:
                value = self.peer_timeout if name == "close_timeout" else setting.default
            object.__setattr__(self, name, value)
        if self.key_file is not None:
            given = settings.get("key_file") is not None
            load_key_file(self.key_file, None if given else SETTINGS["key_file"].variable)
        elif self.insecure and settings.get("key_file") is None:
            _check_no_key_was_meant(os.environ)
        if self.keepalive == self.peer_timeout == math.inf:  # keepalives need a finite grid
            object.__setattr__(self, "keepalive", float(MAX_SECONDS))
        if self.fc_hard_thresh > self.fc_soft_thresh:
            raise ConfigError(
                f"fc_hard_thresh={self.fc_hard_thresh}: must not exceed "
                f"fc_soft_thresh={self.fc_soft_thresh}, as the soft request comes first"
            )

    def rndv_threshold(self, same_host: bool) -> int | float | None:
        """The size from which `rndv_thresh` asks for rendezvous: `None` if auto, or `math.inf`."""
        threshold = thresholds(self.rndv_thresh)["intra" if same_host else "inter"]
        if isinstance(threshold, int):
            return threshold
        return math.inf if threshold == "inf" else None


SETTINGS = {spec.name: Setting(spec.name, spec.default, **spec.metadata) for spec in fields(Config)}


def checked_config(config: object) -> Config:
    """The settings that a caller gave as `config=`, or the defaults."""
    if config is not None and not isinstance(config, Config):
        raise TypeError(f"config must be an aioucx.Config, not {type(config).__name__}")
    return config or Config()


def changed(config: Config, **settings: object) -> Config:
    """A copy with other settings. A path that is off stays off, whatever its variable says."""
    off = {name: "" for name in SETTINGS if getattr(config, name) is None}
    changes: dict[str, Any] = off | settings
    return replace(config, **changes)


def _check_no_key_was_meant(environ: Mapping[str, str]) -> None:
    """A slip in the key's variable keeps peers out by default, but not with `insecure`."""
    meant = SETTINGS["key_file"].variable
    for variable in filter(_resembles_key_variable, environ):
        fault = "is empty" if variable == meant else f"is not how {meant} is spelt"
        raise ConfigError(
            f"the variable {variable} {fault}, so insecure would let anyone in without a key. "
            "Correct the variable, or unset it"
        )


@lru_cache(1024)
def _resembles_key_variable(variable: str) -> bool:
    name, meant = variable.upper(), SETTINGS["key_file"].variable
    return name.startswith(meant.removesuffix("_FILE")) or bool(closest(name, [meant], 0.85))


def closest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(known), 1, likeness)), None)
