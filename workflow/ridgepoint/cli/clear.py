"""`ridgepoint clear`: removes old runs, and the files that only they needed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ridgepoint.errors import UserError
from ridgepoint.files import RESULTS, read_json
from ridgepoint.runner.resume import remove, without_live_runs
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store
from ridgepoint.tables.history import KeptRun, kept_runs

_KEY = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
FOLDERS = ("runs", "measured/*", "builds", "jobs", "logs")


def _keys_within(run: Mapping[str, Any]) -> Iterator[str]:
    """The keys of a planned run's jobs. They are taken from its JSON and not from today's classes,
    because a key hashes a job's fields, and an earlier release had other fields."""
    yield run["setting"]["executor"]
    yield from map(key_of, (*run["builds"], run["roofs"]))
    for experiment in run["experiments"]:
        yield from map(
            key_of, (experiment["edge_check"], *experiment["checks"], *experiment["races"])
        )


def _keys_of_the_current_run(store: Store) -> list[str]:
    file = store.current
    try:
        file = store.job(key := read_json(file))
        run = read_json(file)
        return [key, str(run), *_keys_within(run)]
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{file} is damaged. `snakemake --dry-run` writes it again.") from None


def _needed(store: Store, runs: Sequence[KeptRun]) -> set[str]:
    """The keys of the files to keep. The run that was planned last may be unfinished, so it
    always counts."""
    names = [text for run in runs for text in (run.name, str(run.manifest))]
    names += _keys_of_the_current_run(store)
    return set(_KEY.findall(" ".join(names)))


def old_files(keep: int) -> Iterator[Path]:
    """The files to delete, manifests first. Only files that are named by a key count, beside the
    cache, so nothing that a user put there is lost."""
    runs = kept_runs()
    for store in (Store(jobs.parent) for jobs in sorted(RESULTS.glob("*/jobs"))):
        needed = _needed(store, [run for run in runs if run.store == store][:keep])
        for folder in FOLDERS:
            for path in sorted(store.root.glob(f"{folder}/*"), key=Path.is_dir):
                if (keys := _KEY.findall(path.name)) and keys[-1] not in needed:
                    yield path
        yield from sorted(store.cache("").glob("*"))


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def clear(
    keep: Annotated[int, typer.Option(min=0, help="Runs to keep for each device.")] = 1,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete old runs, with the measurements and builds that only they used, and the cache."""
    with without_live_runs():
        paths = list(old_files(keep))
        count = sum(path.is_file() and path.parent.name == "runs" for path in paths)
        print(f"Old runs: {count}. Their files take {sum(map(size_of, paths)) / 1e6:,.1f} MB.")
        if paths and (yes or typer.confirm("Delete them?", abort=True)):
            for path in paths:
                remove(path)
