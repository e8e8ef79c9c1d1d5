"""What a job read, and whether that is still the same.

A job's key holds only what planning knows: a source, but not its headers. So each result also has
`reads`, which maps a name to the state in which the job found it. The names are

    a file, as `files.locate` names it, whose state is its hash, or None where it was missing;
    `module:NAME`, whose state is the version of the package that provides it, or None;
    `folder:NAME`, whose state is the hash of the names in that folder;
    `variable:NAME`, whose state is the hash of that environment variable, or None.
"""

import hashlib
import os
import sys
from collections.abc import Mapping
from importlib import metadata
from itertools import islice
from pathlib import Path

from ridgepoint.files import kernels_root

Reads = dict[str, str | None]
Distributions = Mapping[str, list[str]]

MODULE, FOLDER, VARIABLE = "module:", "folder:", "variable:"
_LEFT_BY_RUNS = ("results", ".snakemake", "__pycache__")
LARGEST_HASHED = 64 << 20  # A larger file is known by its size and its time.
_distributions: dict[str, list[str]] = {}


def file_state(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        if (status := path.stat()).st_size > LARGEST_HASHED:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()[:20]
    except OSError:
        return None


def text_state(text: str | None) -> str | None:
    return None if text is None else hashlib.sha256(os.fsencode(text)).hexdigest()[:20]


def _folder_state(path: Path) -> str | None:
    """A hash of the folder's names, without those that runs and Python leave there."""
    try:
        names = (file.name for file in path.iterdir())
        return text_state("/".join(sorted(n for n in names if n not in _LEFT_BY_RUNS)))
    except OSError:
        return None


def distributions(found_elsewhere: Distributions | None = None) -> Distributions:
    """The packages that provide each module. Listing them can take a second, so it is done once,
    here or by another process."""
    if not _distributions:
        _distributions.update(found_elsewhere or metadata.packages_distributions())
    return _distributions


def state_of(name: str) -> str | None:
    if name.startswith(MODULE):
        packages = sorted(set(distributions().get(name.removeprefix(MODULE), ())))
        # Only some of a run's processes have the working folder on their path.
        path = [folder for folder in sys.path if Path(folder).absolute() != Path.cwd()]
        found = (d for p in packages for d in islice(metadata.distributions(name=p, path=path), 1))
        return ", ".join(f"{each.name} {each.version}" for each in found) or None
    if name.startswith(VARIABLE):
        return text_state(os.environ.get(name.removeprefix(VARIABLE)))
    state, name = (
        _folder_state if name.startswith(FOLDER) else file_state,
        name.removeprefix(FOLDER),
    )
    # The path is not normalised, since `..` after a symbolic link leads elsewhere.
    return state((Path.cwd() if name.startswith("./") else kernels_root()) / name)


def reads_of(path: Path, is_listed: bool = False) -> Reads:
    """An absolute path with its state now.

    A file beside the working folder gets both its absolute and its relative name, because a copy of
    the project may reach it either way.
    """
    if path.is_relative_to(kernels_root()):
        names = [str(path.relative_to(kernels_root()))]
    elif path.is_relative_to(Path.cwd()):
        names = [f"./{path.relative_to(Path.cwd())}"]
    elif os.path.commonpath([real := os.path.realpath(path), Path.cwd()]) != os.sep:
        names = [str(path), f"./{os.path.relpath(real)}"]
    else:
        names = [str(path)]
    if is_listed:
        return dict.fromkeys((FOLDER + name for name in names), _folder_state(path))
    return dict.fromkeys(names, file_state(path))
