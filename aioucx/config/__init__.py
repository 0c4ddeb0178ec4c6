"""Settings, and the credentials that they name."""

from aioucx.config.environment import mistyped_variables, ucx_arguments
from aioucx.config.settings import LEAST_BUDGET, SETTINGS, Config, changed, checked_config

__all__ = [
    "LEAST_BUDGET",
    "SETTINGS",
    "Config",
    "changed",
    "checked_config",
    "mistyped_variables",
    "ucx_arguments",
]
