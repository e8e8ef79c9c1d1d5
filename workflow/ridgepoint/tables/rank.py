"""Who won each race. Ratios are only ever taken inside one race and one mode."""

import itertools
import json
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

import pandas as pd

from ridgepoint.config.models import Mode
from ridgepoint.measure.statistics import PRECISION

MODES = get_args(Mode)  # In the order of reporting.
COLD_MODES = ("serial", "chained", "activated", "flushed", "sustained")

Row = Mapping[Any, Any]


def clearly_faster(a: Row, b: Row) -> bool:
    """The intervals are apart, and the medians differ by more than the timer's precision."""
    apart = a["time_high_us"] < b["time_low_us"]
    return bool(apart and a["time_us"] * (1 + PRECISION) < b["time_us"])


def timed(timings: pd.DataFrame) -> pd.DataFrame:
    return timings[timings["status"] == "ok"]


def leaders(timings: pd.DataFrame) -> pd.DataFrame:
    """The best row of each series in each race and mode, from fresh samples where there are any."""
    ordered = timed(timings).sort_values(["finalist", "time_us"], ascending=[False, True])
    return ordered.drop_duplicates(["experiment", "race", "mode", "series"]).sort_index()


def in_strictest_mode(rows: pd.DataFrame) -> pd.DataFrame:
    """Each experiment's rows in the first of MODES that it has."""
    rank = rows["mode"].map(MODES.index)
    return rows[rank == rank.groupby(rows["experiment"]).transform("min")]


def in_order_of_choice(race: pd.DataFrame) -> list[dict[Hashable, Any]]:
    """A race's timed rows, fastest first. A row that was not timed afresh comes after the leader
    of its series. A row that is not clearly faster than the baseline comes after the baseline."""
    rows = timed(race).sort_values("time_us").to_dict("records")
    baselines = {row["mode"]: row for row in rows if row["baseline"] is True}
    fresh = {(row["mode"], row["series"]): row for row in reversed(rows) if row["finalist"]}

    def place(row: Row) -> tuple[float, bool, bool]:
        leader, baseline = fresh.get((row["mode"], row["series"]), row), baselines.get(row["mode"])
        slower = max(leader, row, key=lambda each: each["time_us"])
        time = slower["time_us"]
        if baseline and not clearly_faster(slower, baseline):
            time = max(time, baseline["time_us"])
        return time, row is not baseline, not row["finalist"]

    return sorted(rows, key=place)


def tunables(params: Iterable[str]) -> list[str]:
    """The parameters that differ among the `params` of one variant's rows."""
    sets = list(map(json.loads, dict.fromkeys(params)))
    names = dict.fromkeys(name for each in sets for name in each)
    return [name for name in names if len({str(each.get(name)) for each in sets}) > 1]


@dataclass(frozen=True)
class Standing:
    """The best kernel of one race and mode, either with or without prepared weights, beside the
    best peer, floor and reference."""

    own: Row | None
    peer: Row | None
    floor: Row | None
    reference: Row | None

    @property
    def winner(self) -> Row:
        return min(filter(None, (self.own, self.peer)), key=lambda row: row["time_us"])

    @property
    def tie(self) -> bool:
        if self.own is None or self.peer is None:
            return False
        return not clearly_faster(self.own, self.peer) and not clearly_faster(self.peer, self.own)

    @property
    def is_loss(self) -> bool:
        return bool(self.own and self.peer and clearly_faster(self.peer, self.own))

    @property
    def speedup(self) -> float | None:
        """Our speed-up over the best peer. Under 1 is a loss."""
        return self.peer["time_us"] / self.own["time_us"] if self.own and self.peer else None

    @property
    def against_reference(self) -> float | None:
        return (
            self.reference["time_us"] / self.own["time_us"] if self.own and self.reference else None
        )

    @property
    def share_of_floor(self) -> float | None:
        return self.floor["time_us"] / self.winner["time_us"] if self.floor else None


def standings(timings: pd.DataFrame) -> Iterator[Standing]:
    """For each experiment and mode, the standings without prepared weights, and then those with
    them. Where we and every peer prepare the weights, that comes first."""
    fastest: dict[str, dict[tuple[str, str], dict[Any, Row]]] = {}  # By experiment, mode and race.
    for row in leaders(timings).to_dict("records"):
        found = fastest.setdefault(row["experiment"], {}).setdefault((row["mode"], row["race"]), {})
        role = bool(row["prepared"]) if row["kind"] == "own" else row["kind"]
        found[role] = min(found.get(role, row), row, key=lambda each: each["time_us"])
        if role == "peer" and not row["prepared"]:
            found["plain peer"] = row
    for races, mode, is_first in itertools.product(fastest.values(), MODES, (True, False)):
        for found in (found for (its_mode, _), found in races.items() if its_mode == mode):
            all_prepare = True in found and "peer" in found and "plain peer" not in found
            prepared = all_prepare if is_first else not all_prepare
            if prepared in found or ("peer" in found and is_first):
                yield Standing(*map(found.get, (prepared, "peer", "floor", "reference")))


def like_for_like(found: Iterable[Standing]) -> tuple[list[Standing], list[Standing]]:
    """The first standing of each race, which is in its strictest mode and on the peers' layout of
    weights; and all the others."""
    first: dict[tuple[str, str], Standing] = {}
    others = []
    for standing in found:
        race = (standing.winner["experiment"], standing.winner["race"])
        if first.setdefault(race, standing) is not standing:
            others.append(standing)
    return list(first.values()), others
