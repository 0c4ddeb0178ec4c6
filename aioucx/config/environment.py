"""Variables that are not quite ours: UCX's, and misspelt ones."""

from collections.abc import Iterable, Mapping

from aioucx import units
from aioucx.config.settings import PREFIX, SETTINGS, closest

_UCX_PREFIX = "UCX_"
_BUILD_SWITCH = "AIOUCX_NO_EXTENSIONS"  # meant for the install, but it may well stay set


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
        if name.startswith(PREFIX):
            mistyped[variable] = ours.get(closest(name.removeprefix(PREFIX), ours) or "")
        elif name.startswith(_UCX_PREFIX) and (
            nearest := _misspelt(name, ucx) or ours.get(name.removeprefix(_UCX_PREFIX))
        ):
            mistyped[variable] = nearest
    return mistyped


def _misspelt(name: str, known: Iterable[str]) -> str | None:
    """UCX's own names differ by whole words, such as `TX` for `RX`, and a slip is within a word."""
    nearest = closest(name, known, likeness=0.9)
    if nearest is None or nearest == name:
        return nearest
    typed, meant = set(name.split("_")), set(nearest.split("_"))
    return nearest if any(closest(word, meant - typed) for word in typed - meant) else None
