"""The `aioucx` command. Nothing in this package is public Python API."""

import sys

_PACKAGES = ("cryptography", "psutil", "rich", "typer", "uvloop")  # the library needs none


def main() -> None:
    """Run the command line."""
    try:
        # Imported here, so that a child process can import its part without loading every command.
        from aioucx.cli.app import run_app

        run_app()
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _PACKAGES:
            raise
        sys.exit(
            f"error: the aioucx command needs {package}, which is not installed. "
            f"For all that it needs: pip install {' '.join(_PACKAGES)}"
        )
