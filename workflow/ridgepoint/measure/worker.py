"""Runs a task in a worker process, so that a kernel that crashes or hangs becomes a row.

The task says which candidate it is running. If the worker then dies or overruns the timeout, that
candidate's row is settled as failed, and the task starts over in a new worker, knowing all that
is settled. A worker that finishes its task can take another.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, Literal

import psutil

from ridgepoint.errors import OperationMistake, Unsupported, UserError
from ridgepoint.measure.processes import (
    OUTPUTS,
    die_with_parent,
    end_now,
    how_it_ended,
    keep_freed_memory,
)
from ridgepoint.store.reads import Reads

Row = dict[str, Any]
Start = Literal["spawn", "fork"]
ASIDE = "aside"  # A row with this key takes the blame for a crash, but is no result.
DOUBT = "doubt"  # A likely cause, which is said only if the row's candidate fails.
COMPILERS = ("ninja", "nvcc", "ptxas")
SETUP_TIMEOUT_S = 900  # For what runs between candidates: drawing operands, the reference.


def _explained(row: Row) -> Row:
    if row.get(DOUBT) and row["status"] not in ("ok", "skipped"):
        return row | {"reason": f"{row[DOUBT]}. Then: {row['reason']}", DOUBT: ""}
    return row


class Progress:
    """How a worker reports to its supervisor. Every row has an `id`. `reads` are those of all the
    worker's tasks so far, or None while nothing watches its files."""

    def __init__(self, send: Callable[[Any], None], settled: dict[str, Row]) -> None:
        self._send = send
        self.settled = settled
        self.reads: Reads | None = None
        self.catch_up_on_reads: Callable[[], None] = lambda: None

    def settle(self, row: Row) -> None:
        self.settled[row["id"]] = row = _explained(row)
        self._send(("settle", row))

    def note_reads(self, reads: Reads) -> None:
        self.reads = reads | (self.reads or {})  # If a file changes, its first state counts.
        self._send(("read", reads))

    @contextmanager
    def blaming(self, row: Row) -> Iterator[None]:
        """Makes this row's candidate responsible for a crash or a timeout within the block."""
        self._send(("begin", row))
        try:
            yield
        except (Unsupported, OperationMistake):
            self._send(("end", None))
            raise
        self._send(("end", None))


Task = Callable[[Progress], Any]


def _work(pipe: Connection) -> None:
    die_with_parent()  # An orphan keeps the GPU.
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor handles Ctrl-C.
    lock = threading.RLock()  # A user's threads report their reads too.

    def send(message: Any) -> None:
        with lock:
            pipe.send(message)

    progress = Progress(send, {})
    try:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        while True:
            for output in OUTPUTS:
                os.dup2(theirs := recv_handle(pipe), output)
                os.close(theirs)
            task, progress.settled = pipe.recv()
            result = task(progress)
            progress.catch_up_on_reads()
            send(("done", result))
    except Exception as error:
        with suppress(OSError):  # The job's log may be on a full disk.
            traceback.print_exc(file=sys.stdout)
        with suppress(OSError):
            pipe.send(("crashed", str(error) or type(error).__name__))
    end_now(0)  # After a fault, the driver's clean-up can fail or hang.


class _Worker:
    def __init__(self, start: Start) -> None:
        processes: Any = multiprocessing.get_context(start)
        self._pipe, theirs = processes.Pipe()
        self._process = processes.Process(target=_work, args=(theirs,))
        self._process.start()
        theirs.close()
        self.reads: Reads = {}

    def _is_compiling(self) -> bool:
        with suppress(psutil.Error):
            children = psutil.Process(self._process.pid).children(recursive=True)
            return any(child.name() in COMPILERS for child in children)
        return False

    def _has_news(self, limit_s: float) -> bool:
        """Building an extension can take longer than a call may, so the wait starts over then."""
        end = time.monotonic() + SETUP_TIMEOUT_S
        while not self._pipe.poll(limit_s):
            if time.monotonic() > end or not self._is_compiling():
                return False
        return True

    def give(self, task: Task, settled: dict[str, Row]) -> None:
        """The task prints where this process does now."""
        with suppress(ConnectionError):  # `follow` then finds that the worker has died.
            for output in OUTPUTS:
                send_handle(self._pipe, output, self._process.pid)
            self._pipe.send((task, settled))

    def follow(self, settled: dict[str, Row], timeout_s: float) -> tuple[str, Any, Row | None]:
        """Follows a task to its end. Returns how it ended, its last message, and the row to
        blame."""
        blamed = None
        try:
            while self._has_news(limit := timeout_s if blamed else SETUP_TIMEOUT_S):
                event, content = self._pipe.recv()
                if event == "settle":
                    settled[content["id"]] = content
                elif event == "read":
                    self.reads = content | self.reads
                elif event in ("begin", "end"):
                    blamed = content
                else:
                    return event, content, blamed
        except (EOFError, ConnectionError):
            self._process.join(10)
            is_stopped = -(self._process.exitcode or 0) in (signal.SIGTERM, signal.SIGHUP)
            ending = "stopped" if is_stopped else "crashed"
            return ending, f"the worker process died: {how_it_ended(self._process)}", blamed
        return "timeout", f"did not finish in {limit:g} s", blamed

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


class Supervisor:
    """Runs tasks in one worker, until that fails or `close` ends it. With `fork`, this process
    must have opened no device and loaded no operation, or the worker would not see what it reads.
    """

    def __init__(self, start: Start = "spawn") -> None:
        self.start = start
        self._worker: _Worker | None = None

    def start_early(self, task: Task) -> Callable[[], bool]:
        """Starts a task that has no result. Before the next, call the returned function, which
        waits for it and says whether it ended well."""
        self._worker = worker = self._worker or _Worker(self.start)
        worker.give(task, {})
        return lambda: worker.follow({}, SETUP_TIMEOUT_S)[0] == "done"

    def run(self, task: Task, timeout_s: float) -> tuple[Any, list[Row], Reads]:
        """The task's result, all settled rows, and what its workers have read. `task` must be
        picklable."""
        settled: dict[str, Row] = {}
        reads: Reads = {}
        was_stopped = False
        while True:
            self._worker = worker = self._worker or _Worker(self.start)
            ending = "interrupted"
            try:
                worker.give(task, settled)
                ending, content, blamed = worker.follow(settled, timeout_s)
            finally:
                if ending != "done":
                    self.close()
            reads = worker.reads | reads
            if ending == "done":
                return content, [row for row in settled.values() if ASIDE not in row], reads
            if ending == "stopped":
                if not was_stopped:  # The signal came from outside, and is no candidate's fault.
                    was_stopped = True
                    continue
                ending, was_stopped = "crashed", False
            if blamed is None or blamed["id"] in settled:
                raise UserError(f"The job failed outside any candidate: {content}")
            settled[blamed["id"]] = _explained(blamed | {"status": ending, "reason": content})

    def close(self) -> None:
        if self._worker:
            self._worker.end()
        self._worker = None
