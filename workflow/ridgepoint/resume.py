"""Lets a run carry on after one that was killed, and keeps an earlier run's tables out of sight."""

import fcntl
import os
import shutil
from pathlib import Path

from ridgepoint.plan.store import Store

STATE = Path(".snakemake")
# What each stamp vouches for.
OUTPUTS = {
    "builds": ("builds.parquet",),
    "checks": ("checks.parquet",),
    "timings": (
        "timings.parquet",
        "samples.parquet",
        "roofs.parquet",
        "config.yaml",
        "dispatch.json",
    ),
    "plots": ("plots", "report.html"),
}


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def clear_after_dead_runs(store: Store) -> None:
    """Every live run holds a shared flock, which the kernel lets go of however the run ends.

    With none alive, Snakemake's locks are stale. So are its marks on incomplete files, since every
    result is written by rename.
    """
    STATE.mkdir(exist_ok=True)
    held = os.open(STATE / "ridgepoint.alive", os.O_RDWR | os.O_CREAT, 0o666)  # Never closed.
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    except OSError:
        return  # This file system has no locks, so a dead run cannot be told from a live one.
    else:
        marks = (*STATE.glob("locks/*"), *STATE.glob("incomplete/*"))
        for path in (*marks, *store.root.rglob(".partial-*")):
            _remove(path)
    fcntl.flock(held, fcntl.LOCK_SH)


def set_aside_outdated(store: Store, run_key: str) -> None:
    """Until this run has made its own, what another made lies in `outdated/`."""
    for stage, names in OUTPUTS.items():
        if store.stamp(stage, run_key).exists():
            continue
        store.clear_stamps(stage, "passed")
        for name in names:
            if (store.root / name).exists():
                store.outdated.mkdir(exist_ok=True)
                _remove(store.outdated / name)
                (store.root / name).rename(store.outdated / name)


def drop_outdated(store: Store) -> None:
    """Once this run has all its tables and plots. The measurements behind them stay."""
    _remove(store.outdated)
