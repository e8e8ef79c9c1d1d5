"""What `ridgepoint clear` removes: old runs, and all that only they needed."""

import re
from collections.abc import Iterator
from pathlib import Path

from ridgepoint.files import read_json
from ridgepoint.plan.jobs import Run
from ridgepoint.plan.store import Store
from ridgepoint.tables.history import RESULTS, kept_runs

_KEY = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
FOLDERS = ("runs", "measured/*", "builds", "jobs", "logs")


def _needed(store: Store, keep: int) -> set[str]:
    """The run that was planned last may be unfinished, and so counts whatever `keep` is."""
    runs = [run for run in kept_runs() if run.store == store][:keep]
    names = [text for run in runs for text in (run.name, str(run.manifest))]
    if store.current.exists() and store.job(key := read_json(store.current)).exists():
        run = store.load(Run, key)
        names += [key, *run.checks, *run.races, *(build.name for build in run.builds)]
        names += [run.setting.executor, run.roofs.key if run.roofs else ""]
    return set(_KEY.findall(" ".join(names)))


def old_files(keep: int) -> Iterator[Path]:
    """Only what is named by a key, so nothing that a user put there. Manifests come first."""
    for store in (Store(jobs.parent) for jobs in sorted(RESULTS.glob("*/jobs"))):
        needed = _needed(store, keep)
        for folder in FOLDERS:
            for path in sorted(store.root.glob(f"{folder}/*"), key=Path.is_dir):
                if (keys := _KEY.findall(path.name)) and keys[-1] not in needed:
                    yield path


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
