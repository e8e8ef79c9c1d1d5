"""The measurements that a report shows: this run's, or without a GPU the recorded run's."""

from collections.abc import Iterable, Iterator, Mapping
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

Caveat = tuple[str, str, str]  # What is the matter, with which file or case, of which experiment.


def _sentences(caveats: Iterable[Caveat]) -> tuple[str, ...]:
    named: dict[str, dict[str, None]] = {}
    for matter, name, _ in caveats:
        named.setdefault(matter, {})[name] = None
    return tuple(
        f"{what}: {first_few(list(members), MOST_NAMED)}." for what, members in named.items()
    )


@dataclass(frozen=True)
class Measurements:
    """`origin` says where they are from, and `origins` the same for each experiment; `caveats`
    say where they fall short."""

    timings: pd.DataFrame
    roofs: pd.DataFrame
    builds: pd.DataFrame
    provenance: dict[str, Any]
    origin: str
    caveats: tuple[Caveat, ...] = ()
    profiles: Mapping[tuple[str, str], Row] = field(default_factory=dict)  # By race and row id.
    recorded_plots: Path | None = None
    origins: Mapping[str, str] = field(default_factory=dict)

    @property
    def warnings(self) -> tuple[str, ...]:
        return _sentences(self.caveats)

    def warnings_of(self, experiment: str) -> tuple[str, ...]:
        return _sentences(caveat for caveat in self.caveats if caveat[2] == experiment)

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


def _sources_used(run: Run, recording: Measurements) -> Iterator[tuple[str, str]]:
    """Each experiment of the run or the recording, with each source that it rests on."""
    sources = {build.name: build.source for build in run.builds}
    for experiment in run.experiments:
        for check in (experiment.edge_check, *experiment.checks):
            names = (check.operation, *(sources[b] for b in check.builds if b in sources))
            yield from ((experiment.name, name) for name in names)
    rows = recording.timings[["experiment", "operation", "build"]].drop_duplicates()
    rows = rows.merge(recording.builds[["build", "source"]].drop_duplicates(), "left")
    for column in ("operation", "source"):
        yield from zip(rows["experiment"], rows[column], strict=True)


def _gaps(run: Run, store: Store, recording: Measurements) -> Iterator[Caveat]:
    then, now = recording.provenance["sources"], source_keys(run, store)
    for experiment, name in dict.fromkeys(_sources_used(run, recording)):
        if name in now and then.get(name) != now[name]:
            matter = "Changed since the recording" if name in then else "Never recorded"
            yield matter, name, experiment
    cases = with_all_options(recording.timings)[["operation", "shape", "options"]]
    recorded = set(cases.itertuples(index=False, name=None))
    for experiment, check in ((e.name, check) for e in run.experiments for check in e.checks):
        for case in check.cases:
            if (check.operation, str(case), canonical(case.options)) not in recorded:
                yield "Never recorded", f"{check.operation_name} {case}", experiment


def read_measurements(folder: Path, lead: str = "Measured on") -> Measurements:
    timings, provenance = read_timings(folder)
    roofs, builds = (read_table(Store(folder).table(name))[0] for name in ("roofs", "builds"))
    shared = timings[timings["flags"].str.contains("shared_card", na=False)]
    races = sorted(set(zip(shared["experiment"], shared["shape"], strict=True)))
    caveats = tuple(("Another process used the card during", " ".join(r), r[0]) for r in races)
    origin = f"{lead} {describe(provenance)}."
    table = Store(folder).table("profiles")
    profiled = timed(read_table(table)[0]).to_dict("records") if table.exists() else []
    profiles = {(row["race"], row["row_id"]): row for row in profiled}
    each = {name: f"{lead} {text}." for name, text in origins(timings, provenance).items()}
    return Measurements(timings, roofs, builds, provenance, origin, caveats, profiles, origins=each)


def measurements_for(run: Run, store: Store) -> Measurements | None:
    if not run.setting.card.is_cpu:
        return read_measurements(store.root)
    if not (folders := recorded_runs()):
        return None
    found = read_measurements(folders[0], "Not measured here. Recorded on")
    caveats = (*found.caveats, *_gaps(run, store, found))
    return replace(found, caveats=caveats, recorded_plots=Store(folders[0]).plots)


def other_cards(shown: Measurements) -> list[Measurements]:
    others = (run for run in recorded_runs() if run.name != slug(shown.provenance["card"]["name"]))
    return [read_measurements(folder, "Recorded on") for folder in others]
