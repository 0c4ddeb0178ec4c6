"""The `aioucx` command. Nothing in this package is public Python API."""


def main() -> None:
    """Run the command line."""
    # Imported here, so that child processes can import their part without loading every command.
    from aioucx.cli.app import run_app

    run_app()
