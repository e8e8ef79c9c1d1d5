"""Runs functions in forks of this process, which have its imports already."""

import multiprocessing
from collections.abc import Callable, Iterable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import TypeVar

from ridgepoint.errors import UserError
from ridgepoint.measure.processes import die_with_parent, how_it_ended

FORK = multiprocessing.get_context("fork")

Result = TypeVar("Result")


def _started(function: Callable[[], None]) -> BaseProcess:
    def start() -> None:
        die_with_parent()
        function()

    (process := FORK.Process(target=start)).start()
    return process


def run_all(functions: Iterable[Callable[[], None]], at_once: int) -> None:
    """Runs each function in a process of its own. One that fails does not stop the others."""
    waiting, running = list(functions), list[BaseProcess]()
    while waiting or running:
        while waiting and len(running) < at_once:
            running.append(_started(waiting.pop(0)))
        wait([process.sentinel for process in running])
        running = [process for process in running if process.is_alive()]


def in_a_fork(does: str, function: Callable[[], Result]) -> Callable[[], Result]:
    """Starts the function. The returned one waits for its result, or raises its UserError or
    OSError. `does` says what the process does, for the message if it dies."""
    ours, theirs = FORK.Pipe(duplex=False)

    def work() -> None:
        try:
            theirs.send((function(), None))
        except (UserError, OSError) as error:
            theirs.send((None, error))

    process = _started(work)
    theirs.close()

    def result() -> Result:
        value: Result
        try:
            value, error = ours.recv()
        except EOFError:
            process.join()
            raise UserError(f"The process that {does} died: {how_it_ended(process)}.") from None
        if error:
            raise error
        return value

    return result
