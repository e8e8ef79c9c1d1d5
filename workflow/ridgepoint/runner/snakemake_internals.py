"""All that relies on Snakemake's internals, for want of a public way. It changes none of its files.

tests/runner/test_snakemake_internals.py fails when a new Snakemake breaks any of this.
"""

import base64
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ridgepoint.runner.progress import RunProgress

STATE = Path(".snakemake")


def locks() -> dict[Path, list[Path]]:
    """Maps each of Snakemake's lock files to the paths that it locks. A workflow lists what it
    reads in `N.input.lock`, and what it writes in `N.output.lock`."""
    found = {}
    for file in STATE.glob("locks/*.lock"):
        with suppress(FileNotFoundError):  # Its workflow has just ended.
            found[file] = [
                Path(os.fsdecode(line)) for line in file.read_bytes().splitlines() if line
            ]
    return found


def explain_locks(message: str) -> None:
    """Replaces the error for a locked folder, whose advice to `--unlock` harms a live run."""
    from snakemake.exceptions import LockException, WorkflowError

    LockException.__init__ = lambda self: WorkflowError.__init__(self, message)


def incomplete_files() -> Iterator[Path]:
    """The outputs of jobs that started and never ended. A mark's name is its path in base64."""
    for mark in STATE.glob("incomplete/*"):
        with suppress(ValueError):
            yield Path(os.fsdecode(base64.urlsafe_b64decode(mark.name)))


def cancel_timers() -> None:
    """The scheduler's last timers would keep the process alive for a second after its work."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and "Scheduler" in repr(thread.function):
            thread.cancel()


def hide_reasons() -> None:
    """Does what `--quiet reason` does. A job's reason lists dozens of hashed paths, which would
    bury the progress and the summary."""
    from snakemake.logging import logger
    from snakemake.settings.enums import Quietness

    for handler in logger.handlers:
        if hasattr(handler.formatter, "quiet"):
            handler.formatter.quiet = {*handler.formatter.quiet, Quietness.REASON}


def show_progress(workflow: Any, progress: RunProgress) -> None:
    """Lets `progress` stand in for the console's messages about jobs, unless the user has asked
    for more of them or for fewer."""
    from snakemake.logging import logger

    asked = workflow.output_settings
    if asked.dryrun or asked.quiet or asked.verbose or asked.printshellcmds:
        return
    is_running = False

    def is_shown(record: logging.LogRecord) -> bool:
        nonlocal is_running
        event, said = str(getattr(record, "event", "")), vars(record)
        if event == "run_info" and "stats" in said:
            progress.planned({rule: n for rule, n in said["stats"].items() if rule != "total"})
            is_running = True
        elif event == "job_info":
            progress.started(
                said["jobid"], said["rule_name"], said["rule_msg"] or said["rule_name"]
            )
        elif event == "job_finished":
            progress.finished(said["job_id"])
        if record.levelno >= logging.WARNING:
            return progress.shows_trouble()
        return not is_running and event not in ("resources_info", "workflow_started")

    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(is_shown)
