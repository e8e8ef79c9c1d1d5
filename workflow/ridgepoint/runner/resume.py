"""Lets a run carry on after one that was killed, and keeps an earlier run's tables out of sight."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgepoint.errors import UserError
from ridgepoint.runner import snakemake_internals
from ridgepoint.store.jobs import Build, Check, Race, Roofs, Run
from ridgepoint.store.layout import Store

ALIVE = Path(".snakemake", "ridgepoint.alive")
UNDER_WAY = "A run is under way in this folder. Try again after it."
STAGES = ("builds", "checks", "timings", "plots", "profiles")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _open_alive_file() -> int:
    """Every live run holds a shared flock on this file, which the system releases however the
    run ends."""
    ALIVE.parent.mkdir(exist_ok=True)
    return os.open(ALIVE, os.O_RDWR | os.O_CREAT, 0o666)


@contextmanager
def without_live_runs(needs_locks: bool = True) -> Iterator[None]:
    """Raises if a run is under way in this folder, and keeps others out meanwhile. A file system
    without locks cannot tell, which is an error if the caller `needs_locks`."""
    with os.fdopen(_open_alive_file()) as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(UNDER_WAY) from None
        except OSError:
            if needs_locks:
                raise
        yield


def _snakemake(*arguments: str | Path) -> None:
    """Runs one of Snakemake's utilities in the working folder, with an empty workflow.

    The exit status is ignored: --cleanup-metadata fails for a file that has no finished record,
    although it clears the mark. If anything is left, the run itself says so.
    """
    command = [sys.executable, "-m", "snakemake", "--snakefile", os.devnull, *arguments]
    subprocess.run(command, capture_output=True)


def _our_locks(store: Store) -> list[Path]:
    """The lock files of a workflow that has our rules: those that lock a result for writing, or a
    stamp for reading. If no other workflow writes anything, the remaining files are ours too."""
    locks = snakemake_internals.locks()
    ours = [
        file
        for file, paths in locks.items()
        if any(
            p.is_relative_to(store.root if "output" in file.name else store.current.parent)
            for p in paths
        )
    ]
    others_write = any("output" in file.name for file in locks if file not in ours)
    return ours if others_write or not ours else list(locks)


def clear_after_dead_runs(store: Store) -> None:
    """If no run is alive, clears what a killed one left: partial files, its locks, and Snakemake's
    marks on our incomplete outputs. Those outputs are whole, since they are written by rename.
    Then marks this run as alive."""
    held = _open_alive_file()  # Never closed.
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        snakemake_internals.explain_locks(UNDER_WAY)
    except OSError:
        return  # This file system has no locks, so a dead run cannot be told from a live one.
    else:
        for path in list(store.root.rglob(".partial-*")):
            remove(path)
        for lock in _our_locks(store):
            lock.unlink(missing_ok=True)
        ours = [p for p in snakemake_internals.incomplete_files() if p.is_relative_to(store.root)]
        if ours:
            _snakemake("--cleanup-metadata", *ours)
    fcntl.flock(held, fcntl.LOCK_SH)


def forget_damaged_outputs(store: Store, run: Run, say: Callable[[str], None]) -> None:
    """Clears the stamps of the tables and plots that are damaged, or that lack one of their
    results, so that Snakemake makes them again."""
    stages = {Build: "builds", Check: "checks", Race: "timings", Roofs: "timings"}
    lacking = {stages[type(job)] for job in run.jobs if not store.result(job).exists()}
    for stage in STAGES:
        if not store.stamp(stage, run.key).exists():
            continue
        for path in (damaged := store.damaged_outputs(stage, run.key)):
            say(f"{path} is damaged or missing. It is made again.")
            if path.suffix == ".sass":  # `write_sass` keeps any file that it finds.
                path.unlink(missing_ok=True)
        if damaged or stage in lacking:
            store.clear_stamps(stage, "passed", *(["profiles"] if stage == "timings" else []))


def set_aside_outdated(store: Store, run_key: str) -> None:
    """Moves another run's tables and plots to `outdated/`, until this run has made its own."""
    for stage in STAGES:
        if store.stamp(stage, run_key).exists():
            continue
        paths = [*(store.own_plots() if stage == "plots" else ()), *store.outputs(stage)]
        store.clear_stamps(stage, "passed")
        for path in filter(Path.exists, paths):
            (aside := store.outdated / path.relative_to(store.root)).parent.mkdir(
                parents=True, exist_ok=True
            )
            remove(aside)
            path.rename(aside)
    with suppress(OSError):  # The folder stays if the user has files in it.
        store.plots.rmdir()


def drop_outdated(store: Store) -> None:
    """Deletes `outdated/`, once this run has all its tables and plots. The measurements stay."""
    remove(store.outdated)
