"""The measurements that a report shows: this run's, or without a GPU the recorded run's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ridgepoint.errors import first_few
from ridgepoint.measure.timing.statistics import METHOD_VERSION
from ridgepoint.plan.space import canonical
from ridgepoint.spec.card import slug
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store, recorded_runs
from ridgepoint.tables.migration import with_all_options
from ridgepoint.tables.rank import timed
from ridgepoint.tables.ratios import Row, read_timings
from ridgepoint.tables.schema import read_table
from ridgepoint.tables.sources import source_keys

MOST_NAMED = 6


@dataclass(frozen=True)
class Measurements:
    """`origin` says where they are from, and `origins` the same for each experiment; `warnings`
    say where they fall short."""

    timings: pd.DataFrame
    roofs: pd.DataFrame
    builds: pd.DataFrame
    provenance: dict[str, Any]
    origin: str
    warnings: tuple[str, ...] = ()
    profiles: Mapping[tuple[str, str], Row] = field(default_factory=dict)  # By race and row id.
    recorded_plots: Path | None = None
    origins: Mapping[str, str] = field(default_factory=dict)

    def origin_of(self, experiment: str) -> str:
        return self.origins.get(experiment, self.origin)


def describe(provenance: Mapping[str, Any]) -> str:
    card, versions = provenance["card"], provenance["versions"]
    method = provenance.get("method", 1)
    older = "" if method == METHOD_VERSION else f", timing method {method}"
    return (
        f"{card['name']}, commit {', '.join(provenance['commits'])}, {provenance['dates'][-1]} "
        f"(driver {card['driver']}, nvcc {versions['nvcc']}, cuBLAS {versions['cublas']}{older})"
    )


def origins(timings: pd.DataFrame, provenance: Mapping[str, Any]) -> dict[str, str]:
    """Describes each experiment's run. They differ in a recording that was renewed in part."""
    named, whole = provenance.get("origins", {}), describe(provenance)
    return {name: named.get(name, whole) for name in timings["experiment"].unique()}


def _gaps(
    run: Run, store: Store, timings: pd.DataFrame, provenance: dict[str, Any]
) -> tuple[str, ...]:
    then, now = provenance["sources"], source_keys(run, store)
    changed = [name for name, key in now.items() if then.get(name, key) != key]
    cases = with_all_options(timings)[["operation", "shape", "options"]]
    recorded = set(cases.itertuples(index=False, name=None))
    missing = [name for name in now if name not in then] + [
        f"{check.operation_name} {case}"
        for check in run.checks.values()
        for case in check.cases
        if not check.edge and (check.operation, str(case), canonical(case.options)) not in recorded
    ]
    gaps = {"Changed since the recording": changed, "Never recorded": missing}
    return tuple(
        f"{what}: {first_few(names, MOST_NAMED)}." for what, names in gaps.items() if names
    )


def read_measurements(folder: Path, lead: str = "Measured on") -> Measurements:
    timings, provenance = read_timings(folder)
    roofs, builds = (read_table(Store(folder).table(name))[0] for name in ("roofs", "builds"))
    shared = timings[timings["flags"].str.contains("shared_card", na=False)]
    races = sorted(set(shared["experiment"] + " " + shared["shape"]))
    named = first_few(races, MOST_NAMED)
    warnings = (f"Another process used the card during: {named}.",) if races else ()
    origin = f"{lead} {describe(provenance)}."
    table = Store(folder).table("profiles")
    profiled = timed(read_table(table)[0]).to_dict("records") if table.exists() else []
    profiles = {(row["race"], row["row_id"]): row for row in profiled}
    each = {name: f"{lead} {text}." for name, text in origins(timings, provenance).items()}
    return Measurements(
        timings, roofs, builds, provenance, origin, warnings, profiles, origins=each
    )


def measurements_for(run: Run, store: Store) -> Measurements | None:
    if not run.setting.card.is_cpu:
        return read_measurements(store.root)
    if not (folders := recorded_runs()):
        return None
    found = read_measurements(folders[0], "Not measured here. Recorded on")
    warnings = (*found.warnings, *_gaps(run, store, found.timings, found.provenance))
    return replace(found, warnings=warnings, recorded_plots=Store(folders[0]).plots)


def other_cards(shown: Measurements) -> list[Measurements]:
    others = (run for run in recorded_runs() if run.name != slug(shown.provenance["card"]["name"]))
    return [read_measurements(folder, "Recorded on") for folder in others]
