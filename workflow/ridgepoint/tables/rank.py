"""Who won each race. Ratios are only ever taken inside one race and one mode."""

import itertools
import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import pandas as pd

from ridgepoint.config.models import Mode
from ridgepoint.tables.ratios import Outcome, Ratio, Row, clearly_faster, speedup_of

MODES = get_args(Mode)  # In the order of reporting.
COLD_MODES = ("serial", "chained", "activated", "flushed", "sustained")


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

    @cached_property
    def ratio(self) -> Ratio | None:
        """Our speed-up over the best peer."""
        return speedup_of(self.own, self.peer) if self.own and self.peer else None

    @property
    def speedup(self) -> float | None:
        return self.ratio.median if self.ratio else None

    @property
    def winner(self) -> Row:
        is_peers = self.ratio and self.ratio.median < 1
        return (self.peer if is_peers else self.own or self.peer) or {}

    @property
    def outcome(self) -> Outcome | None:
        """None for a step of a ladder, which is there to teach and not to win."""
        if self.own and self.ratio and not self.own.get("teaches"):
            return self.ratio.outcome
        return None

    @property
    def is_behind(self) -> bool:
        """Whether our best kernel is under 1x, clearly or not."""
        return bool(self.outcome and self.winner is self.peer)

    @property
    def against_reference(self) -> float | None:
        return speedup_of(self.own, self.reference).median if self.own and self.reference else None

    @property
    def share_of_floor(self) -> float | None:
        """The floor's time over that of our kernel."""
        return self.floor["time_us"] / self.own["time_us"] if self.own and self.floor else None


def _fastest(rows: Sequence[Row]) -> Row:
    """The row with the lowest median, unless another clearly beats it round by round. A median
    can be low only because its samples fell at a high clock."""
    best, *others = sorted(rows, key=lambda row: row["time_us"])
    for row in others:
        best = row if clearly_faster(row, best) else best
    return best


def standings(timings: pd.DataFrame) -> Iterator[Standing]:
    """For each experiment and mode, the standings without prepared weights, and then those with
    them. Where we and every peer prepare the weights, that comes first."""
    rows = timed(timings)
    rows = rows[rows["finalist"].astype(bool) | rows.index.isin(leaders(rows).index)]
    by_role: dict[str, dict[tuple[str, str], dict[Any, list[Row]]]] = {}  # Experiment, mode, race.
    for row in rows.to_dict("records"):
        found = by_role.setdefault(row["experiment"], {}).setdefault((row["mode"], row["race"]), {})
        role = bool(row["prepared"]) if row["kind"] == "own" else row["kind"]
        found.setdefault(role, []).append(row)
    for races, mode, is_first in itertools.product(by_role.values(), MODES, (True, False)):
        for found in (found for (race_mode, _), found in races.items() if race_mode == mode):
            all_prepare = True in found and "peer" in found
            all_prepare = all_prepare and all(peer["prepared"] for peer in found["peer"])
            prepared = all_prepare if is_first else not all_prepare
            if prepared in found or ("peer" in found and is_first):
                roles = (prepared, "peer", "floor", "reference")
                yield Standing(
                    *(_fastest(found[role]) if role in found else None for role in roles)
                )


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
