"""What the processes that run jobs share: how they end, and how they allocate."""

import ctypes
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import NoReturn

OUTPUTS = (1, 2)  # The file descriptors of stdout and stderr.
_SET_SIGNAL_ON_PARENTS_DEATH = 1
_TRIM_THRESHOLD, _MOST_MAPPINGS = -1, -4


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_SIGNAL_ON_PARENTS_DEATH, signal.SIGKILL)


def keep_freed_memory() -> None:
    """Makes malloc reuse large blocks. Mapping new pages for each of NumPy's temporary arrays can
    take longer than the arithmetic."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(_MOST_MAPPINGS, 0)
    mallopt(_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def importing_for_good() -> Iterator[None]:
    """Pauses Python's garbage collector during slow imports, such as PyTorch's, and then freezes
    their objects. These live until the process ends, so scanning them is wasted time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def flush_outputs() -> None:
    for output in (sys.stdout, sys.stderr):
        with suppress(OSError):  # It may be on a full disk.
            output.flush()


def end_now(status: int) -> NoReturn:
    """Ends the process without its exit handlers."""
    flush_outputs()
    os._exit(status)


def how_it_ended(process: BaseProcess) -> str:
    code = process.exitcode or 0
    return str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"
