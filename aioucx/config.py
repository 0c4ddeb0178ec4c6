"""Every setting: its type, default, limits and documentation, and where its value comes from."""

import difflib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from aioucx import units
from aioucx.credentials import key_file_path, load_key_file
from aioucx.errors import ConfigError
from aioucx.units import GIB, KIB, MIB

LEAST_BUDGET = 64 * KIB

_PREFIX = "AIOUCX_"
_UCX_PREFIX = "UCX_"
_BUILD_SWITCH = "AIOUCX_NO_EXTENSIONS"  # meant for the install, but it may well stay set
_MAX_SIZE = 2**63 - 1  # what a 64-bit field on the wire can carry
_MAX_COUNT = 2**31 - 1
_MAX_SECONDS = 365 * 24 * 3600  # event loops overflow on far longer timers


@dataclass(frozen=True)
class _Kind:
    """How one sort of value is read and shown."""

    parse: Callable[[object], Any]
    show: Callable[[Any], str] = str

    def where(self, holds: Callable[[Any], bool], requirement: str) -> "_Kind":
        def parse(value: object) -> Any:
            if not holds(parsed := self.parse(value)):
                raise ValueError(f"must be {requirement}")
            return parsed

        return _Kind(parse, self.show)

    def at_least(self, low: float) -> "_Kind":
        return self.where(lambda value: value >= low, f"at least {self.show(low)}")

    def at_most(self, high: float) -> "_Kind":
        return self.where(lambda value: value <= high, f"at most {self.show(high)}")

    def or_words(self, *words: str) -> "_Kind":
        def parse(value: object) -> Any:
            if units.fold(value) in words:
                return units.fold(value)
            try:
                return self.parse(value)
            except ValueError as error:
                raise ValueError(f"{error}, or {' or '.join(words)}") from None

        return _Kind(parse, lambda value: value if isinstance(value, str) else self.show(value))


_SIZE = _Kind(units.parse_size, units.format_size).at_most(_MAX_SIZE)
_TIME = _Kind(units.parse_time, units.format_time).at_most(_MAX_SECONDS)
_PAUSE = _TIME.where(lambda seconds: seconds > 0, "more than 0")
_TIMEOUT = (
    _Kind(units.parse_timeout, units.format_time)
    .where(lambda seconds: seconds > 0, "more than 0, or inf for no limit")
    .where(lambda seconds: not _MAX_SECONDS < seconds < math.inf, "at most a year, or inf")
)
_RATE = _Kind(units.parse_rate, units.format_rate).where(lambda rate: rate > 0, "more than 0")
_COUNT = _Kind(units.parse_count).at_most(_MAX_COUNT)
_FRACTION = _Kind(units.parse_number).where(lambda part: 0 < part < 1, "between 0 and 1")
_PERCENTAGE = _Kind(units.parse_percentage, "{:g}%".format)
_SWITCH = _Kind(units.parse_switch, lambda on: "yes" if on else "no")
_KEY_FILE = _Kind(key_file_path, lambda path: path or "")
_DIRECTORY = _Kind(units.parse_directory, lambda path: path or "")
_THRESHOLD = _SIZE.or_words("auto", "inf")


def _thresholds(value: object) -> dict[str, int | str]:
    """A threshold for each of the scopes `intra` and `inter`. A bare one is for the rest."""
    text = units.fold(value)
    given: dict[str, int | str] = {}
    for part in text.split(",") if ":" in text else [text]:
        scope, _, size = map(units.fold, part.rpartition(":"))
        if scope not in ("intra", "inter", "") or scope in given:
            raise ValueError("expected intra:SIZE,inter:SIZE, with each at most once")
        given[scope] = _THRESHOLD.parse(size)
    return {scope: given.get(scope, given.get("", "auto")) for scope in ("intra", "inter")}


def _parse_rndv_thresh(value: object) -> int | str:
    intra, inter = _thresholds(value).values()
    return intra if intra == inter else f"intra:{intra},inter:{inter}"


@dataclass(frozen=True)
class Setting:
    """What is known about one field of `Config`."""

    name: str
    default: Any
    kind: _Kind
    doc: str
    ucx_variables: tuple[str, ...]

    @property
    def variable(self) -> str:
        """The environment variable that sets it."""
        return _PREFIX + self.name.upper()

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


def _setting(default: object, kind: _Kind, doc: str, *ucx_variables: str) -> Any:
    return field(
        default=default, metadata={"kind": kind, "doc": doc, "ucx_variables": ucx_variables}
    )


@dataclass(frozen=True, kw_only=True, init=False)
class Config:
    """A worker's settings. `aioucx info -cf` lists them with their documentation.

    Give sizes, times and rates as numbers (bytes, seconds, bytes a second) or as people type
    them: `"8k"`, `"1.5 MiB"`, `"10ms"`, `"2 GB/s"`. A time may be a `timedelta`, and a time-out
    `math.inf`. The attributes hold the numbers. An argument beats the variable `AIOUCX_<NAME>`,
    which beats the default.

    Raises:
        ConfigError: A name is unknown, or a value makes no sense.
    """

    flow_control: str = _setting(
        "credit",
        _Kind(units.fold).where(
            lambda mode: mode in ("credit", "window", "none"), "credit, window or none"
        ),
        "How this worker holds back its senders: credit reserves real room, window is UCX's "
        "scheme, and none is an endless window.",
    )
    recv_budget: int = _setting(
        64 * MIB,
        _SIZE.at_least(LEAST_BUDGET),
        "The most memory that unread messages may take, over all of a worker's endpoints.",
    )
    socket_buffer: int = _setting(
        4 * MIB,
        _SIZE.at_least(32 * KIB).at_most(GIB),
        "The size to ask of the kernel for each of the socket's buffers. It may give less.",
    )
    max_message_size: int = _setting(
        16 * GIB,
        _SIZE.at_least(1),
        "The largest message for which a receive allocates memory, unless it gives max_size.",
    )
    accept_backlog: int = _setting(
        128,
        _COUNT.at_least(1),
        "How many connections may wait for accept() before more are refused.",
    )
    mtu: int | Literal["auto"] = _setting(
        "auto",
        _SIZE.at_least(1280).at_most(64 * KIB).or_words("auto"),
        "The largest IP packet to send. With auto, the limit is the route's.",
    )
    plain_socket: bool = _setting(
        False,
        _SWITCH,
        "Do without GSO, GRO and the error queue, even where the kernel has them.",
    )
    poll_time: float | Literal["auto"] = _setting(
        "auto",
        _TIME.or_words("auto"),
        "How long to poll the socket after activity, before sleeping. 0 never polls.",
    )
    progress: str = _setting(
        "loop",
        _Kind(units.fold).where(lambda mode: mode in ("loop", "thread"), "loop or thread"),
        "What moves data: the event loop alone, or also a thread that stands in while the "
        "program computes or sleeps.",
    )
    key_file: str | None = _setting(
        None,
        _KEY_FILE,
        "A PEM file with a key and its self-signed certificate. Every connection then uses TLS, "
        "and needs the same file at its other end.",
    )
    connect_timeout: float = _setting(10.0, _TIMEOUT, "How long a connect waits for an answer.")
    keepalive: float = _setting(
        2.0,
        _TIMEOUT,
        "How often a quiet peer is asked for a sign of life.",
        "UCX_KEEPALIVE_INTERVAL",
    )
    peer_timeout: float = _setting(
        300.0,
        _TIMEOUT,
        "How long a peer may stay silent before it is given up.",
        "UCX_UD_TIMEOUT",
    )
    close_timeout: float = _setting(
        None,
        _TIMEOUT,
        "How long a close waits without progress. By default, as long as peer_timeout.",
    )
    migration: bool = _setting(
        True,
        _SWITCH,
        "Follow a peer whose address changes, as behind a NAT, if only the new one answers.",
    )
    rndv_thresh: int | str = _setting(
        "auto",
        _Kind(_parse_rndv_thresh, _THRESHOLD.show),
        "Messages of this size or more go by rendezvous. With auto the cost lines decide, inf "
        "makes rendezvous the last resort, and intra:8k,inter:64k tells this host from others.",
        "UCX_RNDV_THRESH",
    )
    rndv_perf_diff: float = _setting(
        1.0,
        _PERCENTAGE.where(lambda percent: percent < 100, "below 100"),
        "The percentage taken off the cost of rendezvous, because it spares the receiver's "
        "memory. A negative one favours eager.",
        "UCX_RNDV_PERF_DIFF",
    )
    eager_overhead: float | Literal["auto"] = _setting(
        "auto", _TIME.or_words("auto"), "The fixed cost of an eager message."
    )
    eager_bandwidth: float | Literal["auto"] = _setting(
        "auto", _RATE.or_words("auto"), "The rate at which an eager message's bytes move."
    )
    rndv_overhead: float | Literal["auto"] = _setting(
        "auto", _TIME.or_words("auto"), "The fixed cost of a rendezvous."
    )
    rndv_bandwidth: float | Literal["auto"] = _setting(
        "auto", _RATE.or_words("auto"), "The rate at which a rendezvous's bytes move."
    )
    fc_wnd_size: int = _setting(
        512,
        _COUNT.at_least(1),
        "With window: how many messages an endpoint may send on one grant.",
        "UCX_RC_FC_WND_SIZE",
        "UCX_FC_WND_SIZE",
    )
    fc_soft_thresh: float = _setting(
        0.5,
        _FRACTION,
        "With window: the part of the window left when a sender asks for a grant to ride on "
        "the next message back.",
        "UCX_RC_FC_SOFT_THRESH",
        "UCX_FC_SOFT_THRESH",
    )
    fc_hard_thresh: float = _setting(
        0.25,
        _FRACTION,
        "With window: the part of the window left when a sender asks for a grant at once.",
        "UCX_RC_FC_HARD_THRESH",
        "UCX_FC_HARD_THRESH",
    )
    rx_queue_len: int = _setting(
        4095,
        _COUNT.at_least(1),
        "With window or none: how many unread messages a worker holds before it sends RNR NAKs.",
        "UCX_RC_RX_QUEUE_LEN",
        "UCX_RX_QUEUE_LEN",
    )
    rnr_timeout: float = _setting(
        0.001,
        _PAUSE,
        "With window or none: how long a sender pauses after an RNR NAK.",
        "UCX_RC_RNR_TIMEOUT",
        "UCX_RNR_TIMEOUT",
    )
    rnr_retry_count: int = _setting(
        7,
        _COUNT.at_least(0).at_most(7),
        "With window or none: how often a refused message is sent again. 7 means for ever.",
        "UCX_RC_RNR_RETRY_COUNT",
        "UCX_RNR_RETRY_COUNT",
    )

    trace: str | None = _setting(
        None,
        _DIRECTORY,
        "A directory in which each worker writes its protocol's events, for `aioucx trace`.",
    )
    trace_limit: int = _setting(
        64 * MIB, _SIZE.at_least(4 * KIB), "The size at which a worker's trace stops."
    )

    def __init__(self, **settings: object) -> None:
        for name in sorted(settings.keys() - SETTINGS.keys()):
            nearest = _nearest(name.lower(), SETTINGS)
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
        if self.keepalive == self.peer_timeout == math.inf:  # keepalives need a finite grid
            object.__setattr__(self, "keepalive", float(_MAX_SECONDS))
        if self.fc_hard_thresh > self.fc_soft_thresh:
            raise ConfigError(
                f"fc_hard_thresh={self.fc_hard_thresh}: must not exceed "
                f"fc_soft_thresh={self.fc_soft_thresh}, as the soft request comes first"
            )

    def rndv_threshold(self, same_host: bool) -> int | float | None:
        """The size from which `rndv_thresh` asks for rendezvous: `None` if auto, or `math.inf`."""
        threshold = _thresholds(self.rndv_thresh)["intra" if same_host else "inter"]
        if isinstance(threshold, int):
            return threshold
        return math.inf if threshold == "inf" else None


SETTINGS = {spec.name: Setting(spec.name, spec.default, **spec.metadata) for spec in fields(Config)}


def ucx_arguments(environ: Mapping[str, str]) -> dict[str, object]:
    """The `Config` arguments that `UCX_…` variables ask for, where no `AIOUCX_…` one overrides.

    UCX's `auto` asks for the default.

    Raises:
        ConfigError: A variable's value makes no sense.
    """
    return {
        name: setting.parse(environ[variable], variable)
        for name, setting in SETTINGS.items()
        if (variable := setting.source(environ, ucx=True))
        and variable != setting.variable
        and units.fold(environ[variable]) != "auto"
    }


def mistyped_variables(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Each variable that looks meant for us but sets nothing, with the nearest that would.

    UCX has hundreds of variables with no meaning here, so one of those counts only if it is
    one of ours misspelt.
    """
    ours = {name.upper(): setting.variable for name, setting in SETTINGS.items()}
    ucx = [variable for setting in SETTINGS.values() for variable in setting.ucx_variables]
    mistyped: dict[str, str | None] = {}
    for variable in sorted(environ.keys() - {*ours.values(), *ucx, _BUILD_SWITCH}):
        name = variable.upper()
        if name.startswith(_PREFIX):
            mistyped[variable] = ours.get(_nearest(name.removeprefix(_PREFIX), ours) or "")
        elif name.startswith(_UCX_PREFIX) and (
            nearest := _misspelt(name, ucx) or ours.get(name.removeprefix(_UCX_PREFIX))
        ):
            mistyped[variable] = nearest
    return mistyped


def _misspelt(name: str, known: Iterable[str]) -> str | None:
    """UCX's own names differ by whole words, such as `TX` for `RX`, and a slip is within a word."""
    nearest = _nearest(name, known, likeness=0.9)
    if nearest is None or nearest == name:
        return nearest
    typed, meant = set(name.split("_")), set(nearest.split("_"))
    return nearest if any(_nearest(word, meant - typed) for word in typed - meant) else None


def _nearest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(known), 1, likeness)), None)
