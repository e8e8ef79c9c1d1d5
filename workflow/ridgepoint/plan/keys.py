"""Content keys. They hash what files hold and their names within the project, never a full path."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ridgepoint.files import PACKAGE, kernels_root

_INCLUDE = re.compile(rb'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
_RELATIVE_IMPORT = re.compile(r"^\s*from (\.+)([\w.]+) import", re.MULTILINE)


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _files_key(files: Iterable[Path], root: Path) -> str:
    return key_of(
        {
            os.path.relpath(file, root): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in files
        }
    )


def source_files(source: str) -> list[Path]:
    """A kernel's file and every header of the project that it reaches."""
    found = [kernels_root() / source]
    for file in found:
        for name in _INCLUDE.findall(file.read_bytes()):
            places = (
                folder / name.decode() for folder in (file.parent, kernels_root() / "include")
            )
            header = next((Path(os.path.normpath(p)) for p in places if p.is_file()), None)
            if header and header not in found:
                found.append(header)
    return found


@cache
def source_key(source: str) -> str:
    return _files_key(source_files(source), kernels_root())


@cache
def operation_key(name: str) -> str:
    """Of its Python, and of the modules of other folders that this reaches."""
    found = sorted((kernels_root() / name).glob("*.py"))
    for file in found:
        for dots, module in _RELATIVE_IMPORT.findall(file.read_text(encoding="utf-8")):
            other = file.parents[len(dots) - 1] / f"{module.replace('.', '/')}.py"
            if other.is_file() and other not in found:
                found.append(other)
    return _files_key(found, kernels_root())


@cache
def code_key(*patterns: str) -> str:
    """Of the package's own files that match any of these patterns."""
    files = (file for pattern in patterns for file in PACKAGE.glob(pattern) if file.is_file())
    return _files_key((file for file in files if file.suffix != ".pyc"), PACKAGE)
