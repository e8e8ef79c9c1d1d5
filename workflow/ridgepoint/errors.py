"""The errors that are shown as a sentence, without a traceback."""


class UserError(Exception):
    """A mistake in the config or the set-up. The message names the cause and what would work."""


class Unsupported(Exception):
    """A candidate cannot run on this card or shape. It becomes a `skipped` row with this reason."""
