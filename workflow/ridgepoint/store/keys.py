"""Content keys. They hash what files hold and their names within the project, never a full path."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE, kernels_root, locate

_INCLUDE = re.compile(rb'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
_IMPORT = re.compile(r"^\s*(?:from|import) (\.*)(\w[\w.]*)", re.MULTILINE)


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _files_key(files: Iterable[Path], root: Path) -> str:
    """Hashes the files' contents and names. Names are relative to `root` for files within it,
    and to the working folder for others."""

    def name(file: Path) -> str:
        return os.path.relpath(file, root if file.is_relative_to(root) else Path.cwd())

    return key_of({name(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files})


def source_files(source: str, includes: Iterable[str] = ()) -> list[Path]:
    """A kernel's file and every header that it includes, except those of the toolkit."""
    found = [locate(source)]
    folders = [kernels_root() / "include", kernels_root(), *map(locate, includes)]
    for file in found:
        for name in _INCLUDE.findall(file.read_bytes()):
            places = (folder / os.fsdecode(name) for folder in (file.parent, *folders))
            header = next((Path(os.path.normpath(p)) for p in places if p.is_file()), None)
            if header and header not in found:
                found.append(header)
    return found


def source_key(source: str, includes: tuple[str, ...] = ()) -> str:
    return _files_key(source_files(source, includes), kernels_root())


def _python_files(files: Iterable[Path]) -> tuple[list[Path], set[str]]:
    """These files and the local files that they import; and the names of all other imported
    modules."""
    found, others = list(files), set()
    for file in found:
        for dots, module in _IMPORT.findall(file.read_text(encoding="utf-8", errors="replace")):
            folder = file.parents[max(len(dots), 1) - 1]
            if not (other := folder / f"{module.replace('.', '/')}.py").is_file():
                others |= set() if dots else {module.partition(".")[0]}
            elif other not in found:
                found.append(other)
    return found, others


def operation_key(name: str) -> str:
    """The key of an operation's Python files, and of the local modules that they import."""
    return _files_key(_python_files(sorted(locate(name).glob("*.py")))[0], kernels_root())


@cache
def _distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def python_key(file: Path) -> str:
    """The key of a user's module, followed by the versions of the packages that it imports."""
    files, modules = _python_files([file])
    packages = {name for module in modules for name in _distributions().get(module, ())}
    versions = [f"{name} {metadata.version(name)}" for name in sorted(packages)]
    return ", ".join([_files_key(files, kernels_root()), *versions])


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
    return _files_key(files, PACKAGE)


def require_unedited(name: str, planned_key: str, key_now: str) -> None:
    if planned_key != key_now:
        raise UserError(f"{name} was edited while the run was under way. Run it again.")
