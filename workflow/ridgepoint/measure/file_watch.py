"""Notes what a worker's Python reads: the modules that it imports, and the files that it opens.

Python reports these itself, through audit events. Installed packages are noted by name, and all
other files by their hashes.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import safetensors

from ridgepoint.files import PACKAGE, kernels_root
from ridgepoint.spec.input_files import READ_EVENT
from ridgepoint.store.reads import MODULE, Reads, reads_of

_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/var/cache")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".h", ".hpp", ".ptx", ".py")
_LONGEST_NAME = 255
_MAKES_PROCESSES = ("subprocess.Popen", "os.system", "os.posix_spawn")


_EVENTS = ("open", "import", "ctypes.dlopen", READ_EVENT, *_MAKES_PROCESSES)


@cache
def _holds_packages(folder: str) -> bool:
    return Path(folder).absolute() != Path.cwd() and any(Path(folder).glob("*.dist-info"))


def _announcing(opener: Callable[..., Any]) -> Any:
    """safetensors opens its files outside Python, which so reports nothing."""

    def announced(filename: str, *arguments: Any, **keywords: Any) -> Any:
        sys.audit(READ_EVENT, Path(filename))
        return opener(filename, *arguments, **keywords)

    return announced


class FileWatch:
    """`note` is called with the states of files, as they are first read."""

    def __init__(self, note: Callable[[Reads], None], results: Path) -> None:
        self._note, self._start, self._cwd = note, time.time(), Path.cwd()
        self._is_tracked = cache(self._tracks)
        self._ignored = [
            *map(Path, (*_SYSTEM, sys.prefix, sys.base_prefix)),
            PACKAGE,
            results.absolute(),
        ]
        self._seen: set[Path | str] = set()
        self._has_made_processes = self._is_busy = False

    def start(self) -> None:
        """Watches the rest of this process's life."""
        sys.addaudithook(self._on_event)
        sys.meta_path.append(self)
        safetensors.safe_open = _announcing(safetensors.safe_open)
        for name in list(sys.modules):
            self._on_module(name)

    def _tracks(self, folder: Path) -> bool:
        if folder.is_relative_to(kernels_root()):
            return True
        ignored = (*self._ignored, *(Path(f).absolute() for f in sys.path if _holds_packages(f)))
        if any(folder.is_relative_to(f) and not self._cwd.is_relative_to(f) for f in ignored):
            return False
        # Compilers keep their caches in hidden folders, and PyTorch in the temporary folder.
        names = folder.relative_to(os.path.commonpath([folder, self._cwd])).parts
        return not any(name.startswith((".", "torchinductor")) and name != ".." for name in names)

    def _on_read(self, path: Path) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        if not self._is_tracked(path.parent) or path.is_dir():
            return
        may_be_a_product = self._has_made_processes and path.suffix not in _SOURCE_SUFFIXES
        if not (may_be_a_product and path.exists() and path.stat().st_mtime >= self._start):
            self._note(reads_of(path))

    def _on_open(self, path: Path, flags: int) -> None:
        if path.parent.name == "__pycache__":
            # Python trusts bytecode by its source's size and time. Refused it, it reads the source.
            if self._is_tracked(path.parent):
                raise FileNotFoundError(path)
        elif flags & os.O_ACCMODE == os.O_RDONLY:
            self._on_read(path)
        else:
            self._seen.add(path)  # What the job writes itself is no input.

    def _on_module(self, name: str) -> None:
        if "." not in name and name not in sys.stdlib_module_names and name not in self._seen:
            self._seen.add(name)
            self._note({MODULE + name: None})

    def _on_command(self, arguments: Sequence[Any]) -> None:
        """Notes the sources that a command names, since it is probably a compiler."""
        parts = (p for a in arguments for p in (a if isinstance(a, list | tuple) else [a]))
        texts = [os.fsdecode(part) for part in parts if isinstance(part, str | bytes | Path)]
        for word in (*texts, *(word.strip("'\"") for text in texts for word in text.split())):
            if (
                word.endswith(_SOURCE_SUFFIXES)
                and len(word) < _LONGEST_NAME
                and Path(word).is_file()
            ):
                self._on_read(Path(word).absolute())
        self._has_made_processes = True

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_busy or event not in _EVENTS:
            return
        self._is_busy = True
        try:
            if event == "import":
                self._on_module(arguments[0])
                if arguments[1]:  # An extension module's file.
                    self._on_read(Path(arguments[1]).absolute())
            elif event == READ_EVENT:  # It counts wherever it lies, as in a hidden cache of models.
                if (key := f"{event} {arguments[0]}") not in self._seen:
                    self._seen.add(key)
                    self._note(reads_of(arguments[0].absolute()))
            elif event in _MAKES_PROCESSES:
                self._on_command(arguments)
            elif isinstance(arguments[0], str | bytes | Path):
                name = os.fsdecode(arguments[0])
                if event == "open":
                    self._on_open(Path(name).absolute(), arguments[2])
                elif os.sep in name:
                    self._on_read(Path(name).absolute())
        finally:
            self._is_busy = False

    def find_spec(self, name: str, folders: Sequence[str] | None, target: Any = None) -> None:
        """As the last finder, this is asked only for a module that is missing. It notes the files
        that would supply it."""
        self._on_module(name)
        last = name.rpartition(".")[2]
        for folder in folders or sys.path:
            for file in (f"{last}.py", f"{last}/__init__.py"):
                self._on_read(Path(folder, file).absolute())
