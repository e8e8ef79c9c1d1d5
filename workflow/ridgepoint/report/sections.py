"""The content of the page's tables: the overview, each experiment's section and the candidates."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ridgepoint.report.cells import (
    SWEPT,
    Cells,
    against_peer,
    against_reference,
    assignments,
    case_name,
    dimensions_of,
    flags_of,
    profile_cells,
    shared_options,
    shown,
    span,
    with_interval,
)
from ridgepoint.report.diagnosis import Diagnosis
from ridgepoint.report.source import Measurements
from ridgepoint.report.style import file_stem
from ridgepoint.report.terms import NOT_AFRESH, TERMS
from ridgepoint.tables.rank import MODES, Standing, leaders, like_for_like, standings
from ridgepoint.tables.ratios import Row

MOST_ROWS = 20_000


def _weights(row: Row) -> list[str]:
    is_packed = json.loads(row["params"]).get("weights") == "packed"
    return ["prepared"] * (shown(row["prepared"]) == "True") + ["packed"] * is_packed


def _terms_in(row: Row) -> Cells:
    used = {row["mode"], row["cache"], *_weights(row), *flags_of(row)}
    return {word: meaning for word, meaning in TERMS.items() if word in used}


def result(standing: Standing, diagnosis: Diagnosis) -> dict[str, Any]:
    """One line of a table of winners or losses. It is about our kernel, if there is one."""
    own, peer, subject = standing.own, standing.peer, standing.own or standing.winner
    facts = {
        "Speed-up, with its 95% interval": standing.ratio and with_interval(standing.ratio),
        "Tuning": subject[SWEPT] or shown(subject["decision"]),
        "mJ a call": shown(1000 * subject["joules_per_call"], ",.2f"),
        "Against the reference": against_reference(standing),
    }
    return {
        "experiment": subject["experiment"],
        "address": file_stem("experiment", subject["experiment"]),
        "shape": case_name(subject),
        "mode": subject["mode"],
        "own": own and own["series"],
        "own_us": own and shown(own["time_us"], ",.2f"),
        "peer": peer and peer["series"],
        "peer_us": peer and shown(peer["time_us"], ",.2f"),
        "speedup": against_peer(standing),
        "is_behind": standing.is_behind,
        "is_loss": standing.outcome == "loss",
        "reaches": diagnosis.limits.share(subject, standing.floor),
        "flags": flags_of(subject),
        "notes": " ".join([diagnosis.of(subject), *(f"{k}: {v}." for k, v in facts.items() if v)]),
        "terms": _terms_in(subject),
    }


@dataclass(frozen=True)
class Section:
    """One experiment. `first` are its like-for-like results, and `others` the rest."""

    name: str
    rows: pd.DataFrame
    first: Sequence[Standing]
    others: Sequence[Standing]

    @property
    def address(self) -> str:
        return file_stem("experiment", self.name)

    @property
    def facts(self) -> Cells:
        modes, caches = (self.rows[name].dropna().unique() for name in ("mode", "cache"))
        return {
            "operation": self.rows["operation"].iloc[0],
            "shapes": "x".join(dimensions_of(self.rows)),
            "options": assignments(shared_options(self.rows)) or "none",
            "modes": ", ".join(mode for mode in MODES if mode in modes),
            "cache": ", ".join(caches),
        }

    @property
    def overview(self) -> Cells:
        winners = dict.fromkeys(standing.winner["variant"] for standing in self.first)
        return {
            "shapes": str(self.rows["race"].nunique()),
            "fastest": ", ".join(winners) or "nothing was timed",
            "µs": span((standing.winner["time_us"] for standing in self.first), ",.1f"),
            "ours vs best peer": span((each.speedup for each in self.first), ".2f", "x"),
            "under 1x": str(sum(standing.is_behind for standing in self.first) or ""),
        }

    def profiles(self, measurements: Measurements) -> list[Cells]:
        races = set(self.rows["race"])
        profiles = (row for row in measurements.profiles.values() if row["race"] in races)
        return list(map(profile_cells, profiles))


def sections(timings: pd.DataFrame) -> list[Section]:
    first, others = like_for_like(standings(timings))
    return [
        Section(
            str(name),
            rows,
            [standing for standing in first if standing.winner["experiment"] == name],
            [standing for standing in others if standing.winner["experiment"] == name],
        )
        for name, rows in timings.groupby("experiment", sort=False)
    ]


def candidates(timings: pd.DataFrame, diagnosis: Diagnosis) -> list[dict[str, Any]]:
    """The rows of the table of candidates, for the page's script. If there are too many, the
    slowest of each race are left out."""
    places = timings.groupby(["race", "mode"])["time_us"].rank(na_option="bottom")
    order = {race: place for place, race in enumerate(timings["race"].unique())}
    kept = timings.loc[places.nsmallest(MOST_ROWS).index]
    dimensions = {name: dimensions_of(rows) for name, rows in timings.groupby("experiment")}
    led = {
        (row["race"], row["mode"], row["series"]): row["time_us"]
        for row in leaders(timings).to_dict("records")
    }

    def number(value: float, digits: int) -> float | None:
        return None if pd.isna(value) else round(value, digits)

    def cells(row: Row) -> dict[str, Any]:
        is_lucky = row["time_us"] < led.get((row["race"], row["mode"], row["series"]), 0)
        sizes = assignments({name: int(row[name]) for name in dimensions[row["experiment"]]})
        error = shown(row["error_over_bound"], ".2f")
        details = {
            "Parameters": assignments(json.loads(row["params"])),
            "Options": assignments(json.loads(row["options"])),
            "Decision": shown(row["decision"]),
            "Diagnosis": diagnosis.of(row),
            "Largest error": error and f"{error} of the bound",
            "Row": shown(row["row_id"]),
        }
        return {name: row[name] for name in ("experiment", "mode", "variant", "status")} | {
            "shape": " ".join(filter(None, (sizes, shown(row["problem"])))),
            "tuning": f"{row['series'].removeprefix(row['variant'])} {row[SWEPT]}".strip(),
            "us": number(row["time_us"], 2),
            "gb": number(row["gb_per_s"], 0),
            "tflop": number(row["tflop_per_s"], 1),
            "flags": flags_of(row) + ([NOT_AFRESH] if is_lucky else []),
            "weights": _weights(row),
            "reason": shown(row["reason"]),
            "words": f"{row['shape']} kind={row['kind']}",
            "details": {name: text for name, text in details.items() if text},
        }

    kept = kept.assign(place=kept["race"].map(order))
    kept = kept.sort_values(["place", "mode", "time_us"], ascending=[True, False, True])
    return list(map(cells, kept.to_dict("records")))
