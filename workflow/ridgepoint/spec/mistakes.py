"""Messages for mistakes in a config or in a user's Python."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ridgepoint.files import shown_path

Place = tuple[str | int, ...]


class ConfigMistake(ValueError):
    """A mistake at some path of keys in the config, before that path is turned into a line number.

    It is a ValueError so that it passes through the validation of an outer model, which adds its
    own keys.
    """

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


@contextmanager
def at(*place: str | int) -> Iterator[None]:
    """Turns a ValueError into a ConfigMistake at these keys, and puts the keys in front of an
    existing ConfigMistake's."""
    try:
        yield
    except ConfigMistake as mistake:
        raise ConfigMistake((*place, *mistake.place), str(mistake)) from None
    except ValueError as error:
        raise ConfigMistake(place, str(error)) from None


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    names = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    return f"unknown {what} {name!r}.{hint} Choose from: {', '.join(names.values()) or 'none'}."


def in_one_line(error: BaseException, file: Path) -> str:
    """Describes an exception from a user's Python, with the last line that it passed in `file`."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{shown_path(Path(error.filename))}:{error.lineno}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f":{frame.lineno}" for frame in frames if Path(frame.filename) == file]
    if isinstance(error, ConfigMistake):
        said = f"{'.'.join(map(str, error.place))}: {error}"
    else:
        said = f"{type(error).__name__}: {error}"
    return f"{shown_path(file)}{''.join(lines[-1:])}: {' '.join(said.split())}"
