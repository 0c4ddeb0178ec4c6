"""Settings, and the credentials that they name."""

from aioucx.config.environment import mistyped_variables, ucx_arguments
from aioucx.config.settings import LEAST_BUDGET, SETTINGS, Config, changed

__all__ = ["LEAST_BUDGET", "SETTINGS", "Config", "changed", "mistyped_variables", "ucx_arguments"]
