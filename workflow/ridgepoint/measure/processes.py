"""What the processes that run jobs share: how they end."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import NoReturn

OUTPUTS = (1, 2)  # The file descriptors of stdout and stderr.
_SET_SIGNAL_ON_PARENTS_DEATH = 1


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_SIGNAL_ON_PARENTS_DEATH, signal.SIGKILL)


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
