"""The log of the files that native code opens, which Python's audit events miss.

open_log.cpp writes it. That library has to be there from the start of a process, so the job server
and any worker that is not forked from it are started with `preloading`.
"""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ridgepoint.errors import UserError
from ridgepoint.files import RESULTS, replacing
from ridgepoint.store.keys import code_key

VARIABLE = "RIDGEPOINT_OPEN_LOG"
SOURCE = Path(__file__).with_suffix(".cpp")


def path_for_others(descriptor: int) -> str:
    """A path by which this process's descendants reach one of its files. Unlike most paths it has
    no space, at which LD_PRELOAD would split it."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


@cache
def _opened_library(path: Path) -> int:
    if not path.exists():
        with replacing(path) as partial:
            command = ["g++", "-shared", "-fPIC", "-w", str(SOURCE), "-ldl", "-o", str(partial)]
            if said := subprocess.run(command, capture_output=True, text=True).stderr:
                raise UserError(f"g++ cannot compile {SOURCE}: {said}")
    return os.open(path, os.O_RDONLY)


def preloading() -> dict[str, str]:
    """The variable that preloads the library into a new process. The library is kept in results/,
    and not in a device's folder, since `ridgepoint bench` needs it before it knows the device."""
    library = RESULTS / f".open_log-{code_key(f'measure/{SOURCE.name}')}.so"
    ours = path_for_others(_opened_library(library.absolute()))
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {ours}".strip()}


def is_preloaded() -> bool:
    return hasattr(ctypes.CDLL(None), "ridgepoint_open_log")


class OpenLog:
    """Turns the log on for this process and the commands that it runs. It may already have the
    records of a worker that crashed."""

    def __init__(self, path: str) -> None:
        self._file = Path(path).open("rb")  # noqa: SIM115
        self._rest = b""
        os.environ[VARIABLE] = path

    def new_records(self) -> Iterator[tuple[Path, int]]:
        """Each path that was opened since the last call, with open's flags."""
        *records, self._rest = (self._rest + self._file.read()).split(b"\0")
        for flags, _, path in (record.partition(b" ") for record in dict.fromkeys(records)):
            yield Path(os.fsdecode(path)), int(flags)
