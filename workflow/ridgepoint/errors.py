"""The errors that are shown as a sentence, without a traceback."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in the config or the set-up. The message names the cause and what would work."""


class OperationMistake(UserError):
    """A mistake in an operation's Python. It fails only the experiments that use the operation."""


class CannotBeCalled(UserError):
    """A candidate's declaration does not match its code, so nothing is known of that code. Its
    row's reason starts with PREFIX."""

    PREFIX = "it cannot be called: "

    def __str__(self) -> str:
        return self.PREFIX + super().__str__()


class Unsupported(Exception):
    """A candidate cannot run on this card or shape. It becomes a `skipped` row with this reason."""


def from_the_system(error: OSError) -> UserError:
    """Turns an error of the operating system, such as a full disk, into a sentence."""
    where = f"{error.filename}: " if error.filename else ""
    return UserError(f"{where}{error.strerror or error}. What was finished is kept.")


@contextmanager
def as_sentences() -> Iterator[None]:
    """Wraps a whole command. It prints a user's error without a traceback, and exits with
    1. What the locale cannot print is escaped."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (UserError, OSError) as error:
        print(from_the_system(error) if isinstance(error, OSError) else error, file=sys.stderr)
        sys.exit(1)


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def first_few(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
