"""Runs a task in a worker process, so that a kernel that crashes or hangs becomes a row.

The task says which candidate it is running. If the worker then dies or overruns the timeout, that
candidate's row is settled as failed, and the task starts over in a new worker, knowing all that
is settled.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.context import ForkContext, SpawnContext
from typing import Any

from ridgepoint.errors import Unsupported, UserError
from ridgepoint.store.reads import Reads

Row = dict[str, Any]
PROCESSES: SpawnContext | ForkContext = multiprocessing.get_context("spawn")
ASIDE = "aside"  # A row with this key takes the blame for a crash, but is no result.
SETUP_TIMEOUT_S = 900  # For what runs between candidates: drawing operands, the reference.
_SET_SIGNAL_ON_PARENTS_DEATH = 1


class Progress:
    """How a worker reports to its supervisor. Every row has an `id`."""

    def __init__(self, send: Callable[[Any], None], settled: dict[str, Row]) -> None:
        self._send = send
        self.settled = settled

    def settle(self, row: Row) -> None:
        self.settled[row["id"]] = row
        self._send(("settle", row))

    def note_reads(self, reads: Reads) -> None:
        self._send(("read", reads))

    @contextmanager
    def blaming(self, row: Row) -> Iterator[None]:
        """Makes this row's candidate responsible for a crash or a timeout within the block."""
        self._send(("begin", row))
        try:
            yield
        except Unsupported:
            self._send(("end", None))
            raise
        self._send(("end", None))


Task = Callable[[Progress], Any]


def _work(task: Task, pipe: Connection, settled: dict[str, Row]) -> None:
    # An orphan keeps the GPU.
    ctypes.CDLL(None).prctl(_SET_SIGNAL_ON_PARENTS_DEATH, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor handles Ctrl-C.
    try:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        lock = threading.RLock()  # A user's threads report their reads too.

        def send(message: Any) -> None:
            with lock:
                pipe.send(message)

        send(("done", task(Progress(send, settled))))
    except Exception as error:
        with suppress(OSError):  # The job's log may be on a full disk.
            traceback.print_exc(file=sys.stdout)
            sys.stdout.flush()
        pipe.send(("crashed", str(error) or type(error).__name__))
    os._exit(0)  # After a fault, the driver's clean-up can fail or hang.


def _follow(
    pipe: Connection, settled: dict[str, Row], reads: Reads, timeout_s: float
) -> tuple[str, Any, Row | None]:
    """Follows a worker to its end. Returns how it ended, its last message, and the row to blame."""
    blamed = None
    while pipe.poll(limit := timeout_s if blamed else SETUP_TIMEOUT_S):
        try:
            event, content = pipe.recv()
        except EOFError:
            return "died", None, blamed
        if event == "settle":
            settled[content["id"]] = content
        elif event == "read":
            reads.update(
                content | reads
            )  # If a file changes under the job, its first state counts.
        elif event in ("begin", "end"):
            blamed = content
        else:
            return event, content, blamed
    return "timeout", f"did not finish in {limit:g} s", blamed


def supervise(task: Task, timeout_s: float) -> tuple[Any, list[Row], Reads]:
    """The task's result, all settled rows, and what it read. `task` must be picklable."""
    settled: dict[str, Row] = {}
    reads: Reads = {}
    while True:
        ours, theirs = PROCESSES.Pipe(duplex=False)
        worker = PROCESSES.Process(target=_work, args=(task, theirs, settled))
        worker.start()
        theirs.close()
        try:
            ending, content, blamed = _follow(ours, settled, reads, timeout_s)
            if ending == "died":
                worker.join(10)
                code = worker.exitcode or 0
                cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                ending, content = "crashed", f"the worker process died: {cause}"
        finally:
            worker.kill()
            worker.join()
            ours.close()
        if ending == "done":
            return content, [row for row in settled.values() if ASIDE not in row], reads
        if blamed is None or blamed["id"] in settled:
            raise UserError(f"The job failed outside any candidate: {content}")
        settled[blamed["id"]] = blamed | {"status": ending, "reason": content}
