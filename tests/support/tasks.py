"""Tasks for a worker process, which must be able to import them."""

import ctypes
import os
import signal
import time

ACTS = {
    "fine": lambda: None,
    "raises": lambda: 1 / 0,
    "segfaults": lambda: ctypes.string_at(1),
    "hangs": lambda: time.sleep(60),
}


def task(names, progress):
    for number, name in enumerate(names):
        if str(number) not in progress.settled:
            with progress.blaming({"id": str(number)}):
                ACTS[name]()
            progress.settle({"id": str(number), "status": "ok", "reason": ""})
    return "finished"


def careless(progress):
    raise ValueError("no candidate did this")


def process_id(progress):
    return os.getpid()


def terminated(folder, times, progress):
    if not progress.settled:
        with progress.blaming({"id": "a"}):
            if (count := len(list(folder.iterdir()))) < times:
                (folder / str(count)).touch()
                os.kill(os.getpid(), signal.SIGTERM)
        progress.settle({"id": "a", "status": "ok"})
