"""Renews part of a recording: `python -m tools.renewal results/<device>`.

The run's experiments take the places of those of the same name. The recording's others stay, and so
do its roofs. Ratios are taken within a race, so none spans two runs. The provenance says where each
experiment is from.
"""

import shutil
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from ruamel.yaml import YAML

from ridgepoint.errors import UserError, as_sentences
from ridgepoint.report.record import new_recording, recording_of, require_whole
from ridgepoint.report.source import origins
from ridgepoint.store.layout import Store
from ridgepoint.tables.aggregate import write_config, write_dispatch_table
from ridgepoint.tables.schema import COLUMNS, FAILURES, read_table, write_table
from tools.redraw import redraw

Provenance = dict[str, Any]


def _sources_of(rows: pd.DataFrame, store: Store) -> set[str]:
    """The operations and the kernel sources that these timings rest on."""
    builds = read_table(store.table("builds"))[0]
    return {*rows["operation"], *builds.loc[builds["build"].isin(rows["build"]), "source"]}


def _joined(
    new: Provenance, old: Provenance, origin_by_experiment: dict[str, str], kept_sources: set[str]
) -> Provenance:
    """Keeps only the commits and dates that the origin of some experiment names. A source that an
    older experiment rests on keeps its old key, so that the report still says if it has changed."""
    named = " ".join(origin_by_experiment.values())
    lists = {
        name: [each for each in dict.fromkeys(old[name] + new[name]) if each in named]
        for name in ("commits", "dates")
    }
    maps = {name: old.get(name, {}) | new.get(name, {}) for name in ("versions", "packages")}
    maps["sources"] = new["sources"] | {
        name: key for name, key in old["sources"].items() if name in kept_sources
    }
    maps["origins"] = origin_by_experiment
    return new | lists | maps | {"gpus": sorted({*old.get("gpus", ()), *new["gpus"]})}


def _write(path: Path, rows: pd.DataFrame, provenance: Provenance) -> None:
    dimensions = [name for name in rows if name not in COLUMNS[path.stem] and rows[name].any()]
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    write_table(path, records, provenance, dimensions)  # type: ignore[arg-type]
    path.with_suffix(".csv").unlink()


def join(run: Store, recording: Store, into: Store) -> None:
    """Writes the tables and config of the run, with the experiments that only the recording has."""
    (raced, new), (before, old) = (read_table(s.table("timings")) for s in (run, recording))
    if new["method"] != old.get("method", 1):
        raise UserError("The recording was timed by another method. Replace it with `record`.")
    if raced["status"].isin(FAILURES).any():
        raise UserError("The run has failures, so it cannot be published.")
    config, earlier = (YAML(typ="safe").load(s.root / "config.yaml") for s in (run, recording))
    require_whole(config)
    kept = before[~before["experiment"].isin(raced["experiment"])]
    origin_by_experiment = origins(kept, old) | origins(raced, new)
    kept_sources = _sources_of(kept, recording)
    names = dict.fromkeys([*before["experiment"], *raced["experiment"]])
    place = {name: index for index, name in enumerate(names)}
    builds: set[str] = set()
    for name in ("timings", "samples", "checks", "builds"):
        (ours, now), (theirs, then) = (read_table(s.table(name)) for s in (run, recording))
        if name == "builds":
            rows = pd.concat([ours, theirs[theirs["build"].isin(builds - set(ours["build"]))]])
        else:
            theirs = theirs[theirs["experiment"].isin(kept["experiment"])]
            builds.update(theirs.get("build", ()))
            rows = pd.concat([theirs, ours])  # The columns keep their order.
            rows = rows.sort_values(
                "experiment", key=lambda column: column.map(place), kind="stable"
            )
        _write(into.table(name), rows, _joined(now, then, origin_by_experiment, kept_sources))
    shutil.copyfile(recording.table("roofs"), into.table("roofs"))
    write_dispatch_table(into)

    others = [
        each | {"budget_s": each.get("budget_s") or earlier["budget_s"]}
        for each in earlier["experiments"]
        if each["name"] in set(kept["experiment"])
    ]
    experiments = [*config["experiments"], *others]
    experiments.sort(key=lambda each: place.get(each["name"], len(place)))
    write_config(into, config | {"experiments": experiments})


def renew(root: Path) -> None:
    run = Store(root)
    with new_recording(run) as staged:
        join(run, recording_of(run), staged)
        redraw(staged.root)


if __name__ == "__main__":
    with as_sentences():
        typer.run(renew)
