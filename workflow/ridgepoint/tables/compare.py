"""Compares each series of one run with the same series of another."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ridgepoint.catalog.floors import floor_source
from ridgepoint.config.layers import read_layer
from ridgepoint.config.models import LEAST_L2_MULTIPLE
from ridgepoint.errors import UserError
from ridgepoint.measure.timing.statistics import FEWEST_FOR_INTERVAL, PRECISION
from ridgepoint.store.layout import Store
from ridgepoint.tables.migration import with_all_options
from ridgepoint.tables.rank import leaders
from ridgepoint.tables.ratios import Row
from ridgepoint.tables.schema import FAILURES, read_table

# However precise the times are, one kernel can differ by this much between two processes, or
# between two cards of one model, while its peers do not.
BETWEEN_PROCESSES, BETWEEN_CARDS = 0.01, 0.02
UNSEEN = 0.05  # The margin where no peer shows the drift, or too few samples show the noise.
CASE = ("operation", "shape", "options", "mode")

SeriesRows = dict[str, Row]  # For each series its leader, or else one of its failures.


@dataclass(frozen=True)
class Side:
    """One of the two runs. `races` is keyed by the experiment and the columns in CASE."""

    folder: Path
    provenance: Mapping[str, Any]
    l2_multiples: Mapping[str, int]
    races: Mapping[tuple[Hashable, ...], SeriesRows]


@dataclass(frozen=True)
class Change:
    """The change in one series. `ratio` is the time after over the time before, divided by `drift`,
    as (low, median, high).

    `verdict` is faster, slower, same, cannot tell, broken, added or removed.
    """

    before: Row | None
    after: Row | None
    verdict: str
    drift: float = math.nan
    ratio: tuple[float, float, float] = (math.nan,) * 3

    @property
    def row(self) -> Row:
        return self.after or self.before or {}

    def is_regression(self, threshold: float) -> bool:
        """A library that got slower is none."""
        is_slower = self.verdict == "slower" and self.ratio[1] > 1 + threshold
        return (is_slower and self.row["kind"] == "own") or self.verdict == "broken"


def read_side(folder: Path) -> Side:
    timings, provenance = read_table(Store(folder).table("timings"))
    if timings.empty:
        raise UserError(f"{folder} has no times: a run on the CPU only checks.")
    timings = with_all_options(timings)
    races: dict[tuple[Hashable, ...], SeriesRows] = {}
    failed = timings[timings["status"].isin(FAILURES)]
    for row in pd.concat([leaders(timings), failed]).to_dict("records"):
        key = tuple(row[name] for name in ("experiment", *CASE))
        races.setdefault(key, {}).setdefault(row["series"], row)
    config = folder / "config.yaml"
    try:
        experiments = read_layer(config).content["experiments"] if config.exists() else []
        l2_multiples = {e["name"]: e.get("l2_multiple", LEAST_L2_MULTIPLE) for e in experiments}
    except (KeyError, TypeError):
        raise UserError(f"{config} is damaged: it lists no experiments.") from None
    return Side(folder, provenance, l2_multiples, races)


def _pairs(a: Side, b: Side) -> dict[tuple[Hashable, ...], tuple[Hashable, ...]]:
    """Maps b's races to a's. A renamed experiment still matches, if the match is not ambiguous."""
    pairs = {key: key for key in b.races if key in a.races}
    left_a, left_b = ([key for key in side.races if key not in pairs] for side in (a, b))
    counts = [Counter(key[1:] for key in left) for left in (left_a, left_b)]
    alone = {key[1:]: key for key in left_a if counts[0][key[1:]] == counts[1][key[1:]] == 1}
    return pairs | {key: alone[key[1:]] for key in left_b if key[1:] in alone}


def objections(a: Side, b: Side) -> list[str]:
    """Why these two should not be compared."""
    differences = {
        "cards": [side.provenance["card"]["name"] for side in (a, b)],
        "versions of the timing method": [side.provenance.get("method", 1) for side in (a, b)],
    }
    for key_b, key_a in _pairs(a, b).items():
        caches = [next(iter(race.values()))["cache"] for race in (a.races[key_a], b.races[key_b])]
        if not any(map(pd.isna, caches)):  # The first method had neither state.
            differences[f"cache states in {key_b[0]}"] = caches
        differences[f"values of l2_multiple in {key_b[0]}"] = [
            side.l2_multiples.get(str(key[0]), LEAST_L2_MULTIPLE)
            for side, key in ((a, key_a), (b, key_b))
        ]
    return [f"different {what} ({x} and {y})" for what, (x, y) in differences.items() if x != y]


def _version(row: Row, side: Side) -> Any:
    """The version of a peer or a floor. That of a user's function is the key of its code."""
    versions, sources = side.provenance["versions"], side.provenance["sources"]
    if row["kind"] == "floor":
        return sources[floor_source(row["variant"])], row["variant"]
    return versions.get(row["variant"], versions.get("cublas"))


def _width(before: Row, after: Row) -> float:
    """The half width of the interval of a ratio of two times, as a logarithm."""
    return math.hypot(
        *(math.log(r["time_high_us"] / r["time_low_us"]) / 2 for r in (before, after))
    )


def _drift(ratios: list[float], widths: list[float]) -> tuple[float, float]:
    """The median of the ratios, and how far off it may be: their spread, or what their own
    intervals leave open. One peer that flips between two times moves neither."""
    if not ratios:
        return 1, 1 + UNSEEN
    middle = statistics.median(logs := list(map(math.log, ratios)))
    spread = statistics.median(abs(log - middle) for log in logs)
    return math.exp(middle), math.exp(max(spread, statistics.median(widths) / len(widths) ** 0.5))


def _least_change(a: Side, b: Side) -> float:
    cards = {uuid for side in (a, b) for uuid in side.provenance.get("gpus", ())}
    return BETWEEN_CARDS if len(cards) > 1 else BETWEEN_PROCESSES


def _judged(
    before: Row, after: Row, drift: float, spread: float, least: float, threshold: float
) -> Change:
    if (before["race"], before["time_us"]) == (after["race"], after["time_us"]):
        return Change(before, after, "same", 1, (1, 1, 1))  # It was not measured again.
    if min(before["samples"], after["samples"]) < FEWEST_FOR_INTERVAL:
        spread = max(spread, 1 + UNSEEN)
    low = after["time_low_us"] / before["time_high_us"] / drift / spread
    high = after["time_high_us"] / before["time_low_us"] / drift * spread
    if "throttled" in before["flags"] + after["flags"]:
        # Kernels feel a lower clock unequally, so any part of the drift may apply to this one.
        low, high = min(low, low * drift), max(high, high * drift)
    ratio = after["time_us"] / before["time_us"] / drift
    band = 1 + max(threshold, BETWEEN_PROCESSES)
    if "shared_card" in before["flags"] + after["flags"]:
        verdict = "cannot tell"
    elif low > 1 + PRECISION and ratio > 1 + least:
        verdict = "slower"
    elif 1 / high > 1 + PRECISION and 1 / ratio > 1 + least:
        verdict = "faster"
    else:
        verdict = "same" if 1 / band <= low and high <= band else "cannot tell"
    return Change(before, after, verdict, drift, (low, ratio, high))


def _changes(
    a: Side, before: SeriesRows, b: Side, after: SeriesRows, threshold: float
) -> Iterator[Change]:
    timed = [
        {name for name, row in race.items() if row["status"] == "ok"} for race in (before, after)
    ]
    anchors = {
        name: after[name]["time_us"] / before[name]["time_us"]
        for name in timed[0] & timed[1]
        if after[name]["kind"] != "own" and _version(before[name], a) == _version(after[name], b)
    }
    drift = _drift(list(anchors.values()), [_width(before[n], after[n]) for n in anchors])
    for name, row in (before | after).items():
        if name in anchors or row["kind"] == "floor":
            continue
        if name in timed[0] and name in timed[1]:
            yield _judged(before[name], after[name], *drift, _least_change(a, b), threshold)
        elif name in timed[0]:
            yield Change(before[name], after.get(name), "broken" if name in after else "removed")
        elif name in timed[1]:
            yield Change(None, after[name], "added")


def compare_runs(a: Side, b: Side, threshold: float) -> list[Change]:
    """The change in each series. Peers and floors whose code is unchanged measure each race's
    drift, and are not judged."""
    pairs = _pairs(a, b)
    matched = set(pairs.values())
    races = [(a.races[pairs[key]] if key in pairs else {}, race) for key, race in b.races.items()]
    races += [(race, {}) for key, race in a.races.items() if key not in matched]
    return [change for x, y in races for change in _changes(a, x, b, y, threshold)]
