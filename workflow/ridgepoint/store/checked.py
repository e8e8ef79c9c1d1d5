"""Files of the cache, which carry a checksum, so that a damaged one counts as missing."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ridgepoint.files import read_json, write_json
from ridgepoint.store.keys import key_of


def write_checked(path: Path, content: dict[str, Any]) -> None:
    write_json(path, {"content": content, "checksum": key_of(content)})


def read_checked(path: Path) -> dict[str, Any]:
    """What was written, or an empty dict."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if key_of((kept := read_json(path))["content"]) == kept["checksum"]:
            return dict(kept["content"])
    return {}
