"""Notes what a worker reads: the modules that it imports, the files that it opens, the folders that
it lists, and the environment variables that a user's code asks for.

Python reports its own reads through audit events, and open_log.py has those of native code.
Installed packages are noted by name, and all other files by their hashes.
"""

import os
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ridgepoint.files import PACKAGE, kernels_root, package_folders
from ridgepoint.measure import open_log
from ridgepoint.spec.input_files import READ_EVENT
from ridgepoint.store.reads import MODULE, VARIABLE, Reads, reads_of, text_state

_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/var/cache")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".h", ".hpp", ".ptx", ".py")
_LONGEST_NAME = 255
_MAKES_PROCESSES = ("subprocess.Popen", "os.system", "os.posix_spawn")
_LISTS_A_FOLDER = ("os.listdir", "os.scandir")
_EVENTS = ("open", "import", "ctypes.dlopen", READ_EVENT, *_MAKES_PROCESSES, *_LISTS_A_FOLDER)
_OUR_VARIABLES = (
    "LD_PRELOAD",
    "PYTHONPATH",
    "_",
    open_log.VARIABLE,
)  # A run sets them for its jobs.
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def _asking_file() -> str:
    """The file of the innermost caller outside the standard library, or that of importlib."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        file = str(frame.f_code.co_filename)
        is_standard = (
            file.startswith(("<frozen", _STANDARD_LIBRARY)) and "site-packages" not in file
        )
        if "importlib" in file or not (is_standard or file == __file__):
            return file
    return ""


def _is_a_read(flags: int) -> bool:
    """np.memmap and SQLite open a file for writing too, when they only read it."""
    mode, starts_anew = flags & os.O_ACCMODE, flags & (os.O_TRUNC | os.O_EXCL | os.O_APPEND)
    return mode == os.O_RDONLY or (mode == os.O_RDWR and not starts_anew)


class FileWatch:
    """`note` is called with the states of files, as they are first read. `log` is the path
    of an open log."""

    def __init__(self, note: Callable[[Reads], None], results: Path, log: str = "") -> None:
        self._note, self._start, self._cwd = note, time.time(), Path.cwd()
        self._is_tracked = cache(self._tracks)
        self._ignored = [
            *map(Path, (*_SYSTEM, sys.prefix, sys.base_prefix)),
            PACKAGE,
            results.absolute(),
        ]
        self._seen: set[Path | str] = set()
        # Folders that Python listed. Its audit event shows who asked.
        self._listed: set[Path] = set()
        self._has_made_processes = self._is_busy = False
        self._log = open_log.OpenLog(log) if log else None
        self._variables = dict(os.environ)

    def start(self) -> None:
        """Watches the rest of this process's life."""
        sys.addaudithook(self._on_event)
        sys.meta_path.append(self)
        on_variable = self._on_variable

        class WatchedEnvironment(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                on_variable(name)
                return super().__getitem__(name)

        os.environ.__class__ = WatchedEnvironment
        for name in list(sys.modules):
            self._on_module(name)

    def catch_up(self) -> None:
        """Notes what native code has opened so far."""
        records = list(self._log.new_records()) if self._log else []
        self._seen.update(path for path, flags in records if not _is_a_read(flags))
        self._is_busy = True
        try:
            for path, flags in records:
                if flags != os.O_DIRECTORY:
                    self._on_read(path, is_late=True)
                elif path not in self._listed:
                    self._on_listing(path)
        finally:
            self._is_busy = False

    def _tracks(self, folder: Path) -> bool:
        if folder.is_relative_to(kernels_root()):
            return True
        ignored = (*self._ignored, *package_folders())
        if any(folder.is_relative_to(f) and not self._cwd.is_relative_to(f) for f in ignored):
            return False
        names = folder.relative_to(os.path.commonpath([folder, self._cwd])).parts
        if folder.is_relative_to(self._cwd) and self._cwd != Path.home():
            return not {".git", ".snakemake"} & set(names)
        # Compilers keep their caches in hidden folders, and PyTorch in the temporary folder.
        return not any(name.startswith((".", "torchinductor")) and name != ".." for name in names)

    def _on_read(self, path: Path, is_late: bool = False) -> None:
        """A file that `is_late` was read some time ago, and may have been edited since."""
        if path in self._seen:
            return
        self._seen.add(path)
        is_wanted = self._is_tracked(path.parent) or path.suffix == ".safetensors"
        if not is_wanted or path.parent.name == "__pycache__" or os.path.isdir(path):  # noqa: PTH112
            return
        is_new = os.path.isfile(path) and self._start <= path.stat().st_mtime <= time.time()  # noqa: PTH113
        if is_new and self._has_made_processes and path.suffix not in _SOURCE_SUFFIXES:
            return  # A command of this job made the file.
        reads = reads_of(path)
        self._note(dict.fromkeys(reads, "edited during the job") if is_new and is_late else reads)

    def _on_listing(self, path: Path) -> None:
        if self._is_tracked(path) and (key := f"listing {path}") not in self._seen:
            self._seen.add(key)
            self._note(reads_of(path, is_listed=True))

    def _on_variable(self, name: str) -> None:
        """Libraries ask for hundreds, many of which differ from one shell to the next."""
        if self._is_busy or name in _OUR_VARIABLES or (key := VARIABLE + name) in self._seen:
            return
        self._is_busy = True
        try:
            file = _asking_file()
            if file.endswith(".py") and self._is_tracked(Path(file).absolute().parent):
                self._seen.add(key)
                self._note({key: text_state(self._variables.get(name))})
        finally:
            self._is_busy = False

    def _on_open(self, path: Path, flags: int) -> None:
        if path.parent.name == "__pycache__":
            # Python trusts bytecode by its source's size and time. Refused it, it reads the source.
            if self._is_tracked(path.parent):
                raise FileNotFoundError(path)
        elif _is_a_read(flags):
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
        if event not in _EVENTS:
            return
        if event in _LISTS_A_FOLDER and not isinstance(arguments[0], int):
            self._listed.add(Path(os.fsdecode(arguments[0] or ".")).absolute())
        if self._is_busy:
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
            elif isinstance(arguments[0] or "", str | bytes | Path):
                name = os.fsdecode(arguments[0] or ".")
                if event == "open":
                    self._on_open(Path(name).absolute(), arguments[2])
                elif event in _LISTS_A_FOLDER:
                    if "importlib" not in (file := _asking_file()) and str(PACKAGE) not in file:
                        self._on_listing(Path(name).absolute())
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
