"""How a command fails."""

from aioucx.errors import Error


class CommandError(Error):
    """A command cannot go on. The message is for the user, who gets no traceback."""
