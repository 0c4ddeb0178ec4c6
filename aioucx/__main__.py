"""`python -m aioucx`."""

from aioucx.cli import main

main()
