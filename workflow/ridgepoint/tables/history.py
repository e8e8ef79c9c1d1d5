"""The runs that a folder of results keeps, and how one is found by its name."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ridgepoint.errors import UserError
from ridgepoint.files import read_json, replacing, write_json
from ridgepoint.spec.card import CPU
from ridgepoint.store.layout import Store, recorded_runs

RESULTS = Path("results")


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


def keep(store: Store, name: str, manifest: Mapping[str, Any]) -> None:
    """Copies a run's tables to `runs/`. The manifest is written last, so a run that has one is
    complete."""
    run = KeptRun(store, name, manifest)
    for file in (path for path in store.outputs("timings") if path.suffix != ".csv"):
        with replacing(run.folder / file.name) as partial:
            shutil.copyfile(file, partial)
    finished = datetime.now(UTC).isoformat(timespec="milliseconds")
    write_json(store.manifest(name), {**manifest, "finished": finished})


def kept_runs() -> list[KeptRun]:
    """The kept runs of all devices, the newest first."""
    files = RESULTS.glob("*/runs/[!.]*.json")
    runs = (KeptRun(Store(file.parents[1]), file.stem, read_json(file)) for file in files)
    return sorted(runs, key=lambda run: run.finished, reverse=True)


def _recorded(card_slug: str) -> Path:
    if not (folders := recorded_runs()):
        raise UserError("There is no recorded run.")
    return next((folder for folder in folders if folder.name == card_slug), folders[0])


def find_run(given: str, card_slug: str = "") -> Path:
    """The folder with a run's tables. For `recorded`, the recording of the given card is
    preferred."""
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
