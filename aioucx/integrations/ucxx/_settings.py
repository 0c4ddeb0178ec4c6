"""From `init`'s arguments and the `UCX_…` variables to a `Config` and an address to bind."""

import os
import re
from collections.abc import Mapping

import aioucx
from aioucx import units
from aioucx.config import SETTINGS, mistyped_variables, ucx_arguments
from aioucx.integrations.ucxx._address import get_address
from aioucx.integrations.ucxx._log import log
from aioucx.integrations.ucxx.exceptions import UCXInvalidParamError, UCXNoDeviceError

EVERY_ADDRESS = "0.0.0.0"

_PREFIX = "UCX_"
_PROGRESS = {"thread": "thread", "thread-polling": "thread", "blocking": "loop", "polling": "loop"}
_CONNECT_TIMEOUT = 5.0  # seconds; ucxx's default
_RDMA_DEVICE = re.compile(r"\w+_\d+|(rdma|roce|ibp|irdma|rxe|siw|mthca|qedr|bnxt_re|mlx)\w+")


class Settings:
    """What every worker of this process is made with."""

    def __init__(
        self,
        options: Mapping[str, object] | None = None,
        env_takes_precedence: bool = False,
        connect_timeout: float | None = None,
        progress_mode: str | None = None,
    ) -> None:
        given = {_PREFIX + name: str(value) for name, value in (options or {}).items()}
        environ = {**given, **os.environ} if env_takes_precedence else {**os.environ, **given}
        for variable, nearest in mistyped_variables(environ).items():
            log.warning(
                "%s sets nothing%s", variable, f"; did you mean {nearest}?" if nearest else ""
            )
        progress = _progress(progress_mode)
        try:
            # Each connect brings a time-out of its own.
            self.config = aioucx.Config(**ucx_arguments(environ), **progress, connect_timeout="inf")
            if connect_timeout is None:
                connect_timeout = SETTINGS["connect_timeout"].parse(
                    environ.get("UCXPY_CONNECT_TIMEOUT", _CONNECT_TIMEOUT), "UCXPY_CONNECT_TIMEOUT"
                )
        except aioucx.ConfigError as error:
            raise UCXInvalidParamError(str(error)) from error
        self.connect_timeout = connect_timeout
        self._variables = {"UCX_TLS": "all", "UCX_NET_DEVICES": "all"} | {
            name: value for name, value in environ.items() if name.startswith(_PREFIX)
        }
        self.host = _host(self._variables["UCX_NET_DEVICES"])

    def options(self) -> dict[str, str]:
        """Every option as it was given, and the value in force of each that means something."""
        in_force = {
            variable: setting.show(getattr(self.config, name)).removesuffix("%")
            for name, setting in SETTINGS.items()
            for variable in setting.ucx_variables
        }
        variables = self._variables | in_force
        return {name.removeprefix(_PREFIX): value for name, value in variables.items()}


def _progress(mode: str | None) -> dict[str, str]:
    """The setting that ucxx's progress mode asks for, unless aioucx's own variable is set."""
    if mode is None:
        mode = units.fold(os.environ.get("UCXPY_PROGRESS_MODE", "")) or "thread"
    if mode not in _PROGRESS:
        raise ValueError(f"Unknown progress mode {mode!r}: not one of {tuple(_PROGRESS)}")
    return {} if SETTINGS["progress"].source(os.environ) else {"progress": _PROGRESS[mode]}


def _host(devices: str) -> str:
    """A socket binds one address or all, so only a lone interface narrows it."""
    name = units.unquote(devices)
    # Lists have commas, exclusions start with ^, and RDMA devices are written DEVICE:PORT.
    if name.lower() in ("", "all") or any(mark in name for mark in ",^:"):
        return EVERY_ADDRESS
    try:
        return get_address(name)
    except OSError as error:
        if _RDMA_DEVICE.fullmatch(name):  # with no port, as in mlx5_0
            return EVERY_ADDRESS
        raise UCXNoDeviceError(f"UCX_NET_DEVICES={devices}: {error}") from error
