"""report.html: one file that opens offline. Its plots, its candidates and the table library are
packed with gzip, and the page unpacks each when a reader first needs it."""

import base64
import gzip
import json
from collections.abc import Iterable, Mapping
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ridgepoint.measure.floor_memory import SLOWER_FLOOR
from ridgepoint.report.captions import CAPTIONS
from ridgepoint.report.cells import Cells, counted, score, with_tuning
from ridgepoint.report.diagnosis import Diagnosis, mode_warnings
from ridgepoint.report.plot import experiment_of
from ridgepoint.report.sections import candidates, result, sections
from ridgepoint.report.source import Measurements
from ridgepoint.report.terms import TERMS
from ridgepoint.report.verdicts import check_counts, failures, flagged, unchecked
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store
from ridgepoint.tables.schema import read_table

TOOLS = ("nvcc", "g++", "cublas")


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def _data_tables(suffix: str) -> str:
    """DataTables, as the package itables ships it."""
    file = distribution("itables").locate_file(f"itables/html/dt_bundle.{suffix}")
    return _packed(Path(str(file)).read_bytes())


def _skips(rows: pd.DataFrame) -> list[Cells]:
    rows = rows[(rows["status"] == "skipped") & (rows["reason"] != SLOWER_FLOOR)].drop_duplicates(
        ["experiment", "shape", "options", "variant", "params"]
    )
    return [
        {"experiment": alike["experiment"].iloc[0], "variant": alike["variant"].iloc[0]}
        | {"shapes": ", ".join(alike["shape"].unique()), "candidates": str(len(alike))}
        | {"reason": alike["reason"].iloc[0]}
        for _, alike in rows.groupby(["experiment", "variant", "reason"], sort=False)
    ]


def _by_experiment(folder: Path) -> dict[str | None, list[Path]]:
    found: dict[str | None, list[Path]] = {}
    for file in folder.glob("*.svg"):
        found.setdefault(experiment_of(file), []).append(file)
    return found


def _plots(files: Iterable[Path]) -> list[Cells]:
    """The plots, in the order of CAPTIONS."""
    ordered = sorted(files, key=lambda file: file.stem)
    return [
        {"name": file.stem, "kind": kind, "caption": caption, "data": _packed(file.read_bytes())}
        for kind, caption in CAPTIONS.items()
        for file in ordered
        if file.stem.partition("-")[0] == kind
    ]


def _provenance(found: Mapping[str, Any]) -> Cells:
    return {
        "card": f"{found['card']['name']} ({found['card']['arch']})",
        **({"driver": found["card"]["driver"]} if found["card"]["driver"] else {}),
        **{name: found["versions"][name] for name in TOOLS if name in found["versions"]},
        **found.get("packages", {}),
        **{name: ", ".join(found[name]) for name in ("commits", "dates")},
        **{name: str(found[name]) for name in ("label", "seed")},
    }


def _measured(measurements: Measurements, plots: Path) -> dict[str, Any]:
    """An experiment that is only in the recording has the plots that were recorded with it."""
    timings = with_tuning(measurements.timings)
    diagnosis = Diagnosis(timings, measurements.roofs, measurements.builds, measurements.profiles)
    drawn = _by_experiment(plots)
    recorded = _by_experiment(measurements.recorded_plots) if measurements.recorded_plots else {}
    experiments: list[dict[str, Any]] = []
    for section in sections(timings):
        files = drawn.get(section.name) or recorded.get(section.name, [])
        experiments.append(
            {"section": section, "plots": _plots(files), "profiles": section.profiles(measurements)}
            | {"first": [result(standing, diagnosis) for standing in section.first]}
            | {"others": [result(standing, diagnosis) for standing in section.others]}
            | {"mode_warnings": list(mode_warnings(section.rows))}
            | {"warnings": measurements.warnings_of(section.name)}
            | {"origin": measurements.origin_of(section.name)}
        )
    rows = candidates(timings, diagnosis)
    decided = [s for each in experiments for s in each["section"].first if s.outcome]
    return {
        "experiments": experiments,
        "score": decided and score(decided),
        "losses": [row for each in experiments for row in each["first"] if row["is_behind"]],
        "other_losses": [row for each in experiments for row in each["others"] if row["is_behind"]],
        "plots": _plots(drawn.get(None, [])),
        "candidates": _packed(json.dumps(rows, separators=(",", ":")).encode()),
        "left_out": len(timings) - len(rows),
        "library": {suffix: _data_tables(suffix) for suffix in ("js", "css")},
        "origin": measurements.origin,
        "warnings": measurements.warnings,
    }


def page(run: Run, store: Store, measurements: Measurements | None, plots: Path) -> str:
    checks, checked_on = read_table(store.table("checks"))
    card, here = checked_on["card"]["name"], [checks[~checks["edge"].astype(bool)]]
    is_recorded = bool(measurements and measurements.recorded_plots)
    if measurements and not is_recorded:
        here.append(measurements.timings)
    timed_here = set(measurements.timings["experiment"]) if measurements else set()
    content: dict[str, Any] = {
        "card": card,
        "checks": check_counts(checks, card),
        "flagged": flagged(checks),
        "unchecked": unchecked(checks, run),
        "failures": failures(run, store, ("builds", "checks", "timings", "roofs")),
        "skips": {f"in this run, on {card}": _skips(pd.concat(here))},
        "untimed": [name for name in checks["experiment"].unique() if name not in timed_here],
        "provenance": {"Checks": _provenance(checked_on)},
        "is_recorded": is_recorded,
        "terms": TERMS,
    }
    if measurements:
        content |= _measured(measurements, plots)
        content["provenance"]["Times"] = _provenance(measurements.provenance)
        if is_recorded:
            where = f"in the recording, on {measurements.provenance['card']['name']}"
            content["skips"] = {where: _skips(measurements.timings)} | content["skips"]
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template("page.html.j2").render(content, counted=counted)
