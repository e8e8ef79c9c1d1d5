"""report.html: one file that opens offline."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ridgepoint.report.captions import CAPTIONS
from ridgepoint.report.diagnosis import Diagnosis, mode_warnings
from ridgepoint.report.source import Measurements
from ridgepoint.report.summary import (
    against_peer,
    case_name,
    failures,
    settings,
    shown,
    tuning,
)
from ridgepoint.report.verdicts import check_counts, flagged, unchecked
from ridgepoint.spec.card import CPU
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import Standing, standings, tunables
from ridgepoint.tables.schema import COLUMNS, read_table

MOST_ROWS = 20_000

Cells = dict[str, str]


def _answer(standing: Standing, race: pd.DataFrame, diagnosis: Diagnosis) -> Cells:
    winner, own, peer = standing.winner, standing.own, standing.peer
    return {
        "experiment": winner["experiment"],
        "shape": case_name(winner),
        "mode": winner["mode"],
        "winner": f"tie: {own['series']} and {peer['series']}"
        if own and peer and standing.tie
        else winner["series"],
        "µs": shown(winner["time_us"], ",.2f"),
        "mJ": shown(1000 * winner["joules_per_call"], ",.2f"),
        "ours vs best peer": against_peer(standing).removesuffix(" (tie)"),
        "best peer": peer["series"] if peer else "",
        "of floor": shown(standing.share_of_floor, ".0%"),
        "flags": winner["flags"].replace(",", ", "),
        "diagnosis": diagnosis.of(winner),
        "tuning": tuning(winner, race),
        "outcome": "loss" if own and peer and winner is peer and not standing.tie else "",
    }


def _answers(timings: pd.DataFrame, diagnosis: Diagnosis) -> tuple[list[Cells], list[Cells]]:
    """The first standing of each race, which is like for like, and all the others."""
    races, seen = dict(list(timings.groupby("race"))), set()
    first: list[Cells] = []
    others: list[Cells] = []
    for standing in standings(timings):
        key = (standing.winner["experiment"], standing.winner["race"])
        (others if key in seen else first).append(_answer(standing, races[key[1]], diagnosis))
        seen.add(key)
    return first, others


def _candidates(timings: pd.DataFrame, diagnosis: Diagnosis) -> list[Cells]:
    """The rows of the table of candidates. If there are too many, the slowest of each race are
    left out."""
    places = timings.groupby(["race", "mode"])["time_us"].rank(na_option="bottom")
    kept = timings.loc[places.nsmallest(MOST_ROWS).index]
    swept = {key: tunables(rows) for key, rows in timings.groupby(["race", "variant"])}
    return [
        {"experiment": row["experiment"], "shape": case_name(row)}
        | {name: row[name] for name in ("mode", "variant", "status")}
        | {
            "µs": shown(row["time_us"], ",.2f"),
            "GB/s": shown(row["gb_per_s"], ",.0f"),
            "TFLOP/s": shown(row["tflop_per_s"], ",.1f"),
            "error/bound": shown(row["error_over_bound"], ".2f"),
            "tuning": settings(row, swept[row["race"], row["variant"]]),
            "flags": shown(row["flags"], "").replace(",", ", "),
            "notes": row["reason"] or diagnosis.of(row),
            "decision": shown(row["decision"], ""),
            "row": shown(row["row_id"], ""),
        }
        for row in kept.sort_values(["experiment", "shape", "options", "mode", "time_us"]).to_dict(
            "records"
        )
    ]


def _skips(store: Store) -> list[Cells]:
    """The skipped candidates of this run, even if the times come from the recording."""
    (checks, _), (timings, _) = (read_table(store.table(name)) for name in ("checks", "timings"))
    rows = pd.concat([checks[~checks["edge"].astype(bool)], timings])
    rows = rows[rows["status"] == "skipped"].drop_duplicates(
        ["experiment", "shape", "options", "variant", "params"]
    )
    return [
        {"experiment": its["experiment"].iloc[0], "variant": its["variant"].iloc[0]}
        | {"shapes": ", ".join(its["shape"].unique()), "candidates": str(len(its))}
        | {"reason": its["reason"].iloc[0]}
        for _, its in rows.groupby(["experiment", "variant", "reason"], sort=False)
    ]


def _plots(folder: Path) -> list[Cells]:
    return [
        {"name": file.stem, "kind": kind, "caption": caption}
        | {"data": base64.b64encode(file.read_bytes()).decode()}
        for kind, caption in CAPTIONS.items()
        for file in sorted(folder.glob(f"{kind}*.png"))
    ]


def _provenance(found: Mapping[str, Any]) -> Cells:
    return {
        "card": f"{found['card']['name']} ({found['card']['arch']})",
        **({"driver": found["card"]["driver"]} if found["card"]["driver"] else {}),
        **found["versions"],
        **{name: ", ".join(found[name]) for name in ("commits", "dates")},
        **{name: str(found[name]) for name in ("label", "seed")},
    }


def page(run: Run, store: Store, measurements: Measurements | None, plots: Path) -> str:
    checks, checked_on = read_table(store.table("checks"))
    content: dict[str, Any] = {
        "checks": check_counts(checks, checked_on["card"]["name"]),
        "flagged": flagged(checks),
        "unchecked": unchecked(checks, run),
        "failures": failures(store, ("builds", "checks", "timings", "roofs")),
        "skips": _skips(store),
        "plots": _plots(plots),
        "provenance": {"Checks": _provenance(checked_on)},
        "tables": ["builds", "checks"] if checked_on["card"]["name"] == CPU.name else list(COLUMNS),
    }
    if measurements:
        timings = measurements.timings
        diagnosis = Diagnosis(timings, measurements.roofs, measurements.builds)
        content["answers"], content["other_answers"] = _answers(timings, diagnosis)
        content |= {"candidates": _candidates(timings, diagnosis), "total": len(timings)}
        content |= {"origin": measurements.origin}
        content["warnings"] = [*measurements.warnings, *mode_warnings(timings)]
        content["provenance"]["Times"] = _provenance(measurements.provenance)
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template("page.html.j2").render(content)
