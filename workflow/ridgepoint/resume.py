"""Lets a run carry on after one that was killed, and keeps an earlier run's tables out of sight."""

import base64
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgepoint.errors import UserError
from ridgepoint.plan.store import Store

STATE = Path(".snakemake")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _open_mark() -> int:
    """Every live run holds a shared flock on it, which the kernel lets go of however that ends."""
    STATE.mkdir(exist_ok=True)
    return os.open(STATE / "ridgepoint.alive", os.O_RDWR | os.O_CREAT, 0o666)


@contextmanager
def without_live_runs() -> Iterator[None]:
    with os.fdopen(_open_mark()) as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError("A run is under way in this folder. Try again after it.") from None
        yield


def _our_incomplete_marks(store: Store) -> Iterator[Path]:
    """Snakemake names them by the file's path. Those of a user's own rules must stay."""
    for mark in STATE.glob("incomplete/*"):
        with suppress(ValueError):
            if Path(os.fsdecode(base64.urlsafe_b64decode(mark.name))).is_relative_to(store.root):
                yield mark


def clear_after_dead_runs(store: Store, unlocks: bool = True) -> None:
    """With no run alive, Snakemake's locks are stale. So are its marks on our incomplete files,
    since every result is written by rename."""
    held = _open_mark()  # Never closed.
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    except OSError:
        return  # This file system has no locks, so a dead run cannot be told from a live one.
    else:
        locks = STATE.glob("locks/*") if unlocks else ()
        for path in (*locks, *_our_incomplete_marks(store), *store.root.rglob(".partial-*")):
            remove(path)
    fcntl.flock(held, fcntl.LOCK_SH)


def set_aside_outdated(store: Store, run_key: str) -> None:
    """Until this run has made its own, what another made lies in `outdated/`."""
    for stage in ("builds", "checks", "timings", "plots"):
        if store.stamp(stage, run_key).exists():
            continue
        store.clear_stamps(stage, "passed")
        for path in filter(Path.exists, store.outputs(stage)):
            store.outdated.mkdir(exist_ok=True)
            remove(store.outdated / path.name)
            path.rename(store.outdated / path.name)


def drop_outdated(store: Store) -> None:
    """Once this run has all its tables and plots. The measurements behind them stay."""
    remove(store.outdated)
