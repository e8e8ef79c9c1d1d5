"""Content keys. They hash what files hold and their names within the project, never a full path."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE, locate, operation_file
from ridgepoint.store.reads import file_state


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def source_key(*names: str) -> str:
    """The key of these files alone. What they include or import is in a result's `reads`."""
    return key_of({name: file_state(locate(name)) for name in names})


def operation_key(name: str) -> str:
    return source_key(operation_file(name))


@cache
def code_key(*patterns: str) -> str:
    """The key of the package's files that match these patterns. Each must match some file, or a
    moved module would silently drop out of the key."""
    files: list[Path] = []
    for pattern in patterns:
        matched = [f for f in PACKAGE.glob(pattern) if f.is_file() and f.suffix != ".pyc"]
        if not matched:
            raise FileNotFoundError(f"No file in {PACKAGE} matches {pattern}")
        files += matched
    return key_of({str(file.relative_to(PACKAGE)): file_state(file) for file in files})


def require_unedited(name: str, planned_key: str | None, key_now: str | None) -> None:
    if planned_key != key_now:
        raise UserError(f"{name} was edited while the run was under way. Run it again.")
