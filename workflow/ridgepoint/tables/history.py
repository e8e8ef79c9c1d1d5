"""The runs that a folder of results keeps, and how one is found by its name."""

import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ridgepoint.errors import UserError
from ridgepoint.files import RESULTS, read_json, replacing, write_json
from ridgepoint.spec.card import CPU
from ridgepoint.store.layout import Store, recorded_runs
from ridgepoint.tables.schema import read_table


@dataclass(frozen=True)
class KeptRun:
    store: Store
    name: str
    manifest: Mapping[str, Any]

    @property
    def folder(self) -> Path:
        return self.store.manifest(self.name).with_suffix("")

    @property
    def label(self) -> str:
        return str(self.manifest["provenance"]["label"])

    @property
    def finished(self) -> str:
        return str(self.manifest.get("finished") or max(self.manifest["provenance"]["dates"]))


def keep(store: Store, name: str, manifest: Mapping[str, Any]) -> list[Path]:
    """Copies a run's tables to `runs/`. The manifest is written last, so a run that has one is
    complete. Returns the files that it wrote."""
    run = KeptRun(store, name, manifest)
    for file in (path for path in store.outputs("timings") if path.suffix != ".csv"):
        with replacing(run.folder / file.name) as partial:
            shutil.copyfile(file, partial)
    finished = datetime.now(UTC).isoformat(timespec="milliseconds")
    write_json(store.manifest(name), {**manifest, "finished": finished})
    return [store.manifest(name), *run.folder.iterdir()]


def _kept_run(file: Path) -> KeptRun | None:
    """A run whose manifest is damaged is known by its timings instead."""
    store = Store(file.parents[1])
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        run = KeptRun(store, file.stem, read_json(file))
        if run.label and run.finished:
            return run
    table = Store(file.with_suffix("")).table("timings")
    try:
        provenance = read_table(table)[1]
    except UserError:
        print(f"{file} is damaged, and so is its table. That run is left out.", file=sys.stderr)
        return None
    print(f"{file} is damaged, so that run is read from its table.", file=sys.stderr)
    written = datetime.fromtimestamp(table.stat().st_mtime, UTC).isoformat(timespec="milliseconds")
    return KeptRun(store, file.stem, {"provenance": provenance, "finished": written})


def kept_runs() -> list[KeptRun]:
    """The kept runs of all devices, the newest first."""
    runs = filter(None, map(_kept_run, RESULTS.glob("*/runs/[!.]*.json")))
    return sorted(runs, key=lambda run: run.finished, reverse=True)


def _recorded(card_slug: str) -> Path:
    if not (folders := recorded_runs()):
        raise UserError("There is no recorded run.")
    return next((folder for folder in folders if folder.name == card_slug), folders[0])


def find_run(given: str, card_slug: str = "") -> Path:
    """The folder with a run's tables. For `recorded`, the recording of the given card is
    preferred."""
    if not given.strip():
        raise UserError("A run's name is empty. Give a folder, a name or a label.")
    if given == "recorded":
        return _recorded(card_slug)
    path = Path(given)
    for folder in (path, path.with_suffix("") if path.suffix == ".json" else path.parent):
        if path.exists() and Store(folder).table("timings").is_file():
            return folder
    runs = [run for run in kept_runs() if run.store.root.name != CPU.slug]
    if given == "previous":
        found = [run for run in runs if run.store == runs[0].store][1:]
    else:
        found = [run for run in runs if given in ("latest", run.name, run.label)]
    if not found and given in ("latest", "previous"):
        raise UserError(f"{RESULTS}/ has no {given} run with times. `ridgepoint runs` lists all.")
    if not found:
        raise UserError(
            f"{given!r} names no run with times. Give a folder with timings.parquet, `latest`, "
            "`previous`, `recorded`, or a name or label from `ridgepoint runs`."
        )
    return found[0].folder
