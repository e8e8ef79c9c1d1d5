"""How much faster one row of a race is than another, and whether that can be told from noise.

Under a power limit the clock wanders by several per cent, but it is nearly the same for all samples
of one round. So a ratio is the median of the rounds' own ratios.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ridgepoint.measure.timing.statistics import PRECISION, estimate
from ridgepoint.store.layout import Store
from ridgepoint.tables.schema import read_table

Row = Mapping[Any, Any]
Outcome = Literal["win", "tie", "cannot tell", "loss"]

FINAL_TIMES = "final times"  # A column in memory: a finalist's samples, in the order of the rounds.
WIDEST_TIE = 1.02
_CANDIDATE = ["experiment", "shape", "options", "variant", "params", "mode"]


@dataclass(frozen=True)
class Ratio:
    """A speed-up with its 95% interval."""

    median: float
    low: float
    high: float

    @property
    def outcome(self) -> Outcome:
        if self.low > 1 and self.median > 1 + PRECISION:
            return "win"
        if self.high < 1 and self.median < 1 / (1 + PRECISION):
            return "loss"
        return "tie" if max(1 / self.low, self.high) <= WIDEST_TIE else "cannot tell"


def speedup_of(row: Row, over: Row) -> Ratio:
    """The time of `over` divided by that of `row`, round by round where both were timed in the
    final rounds. Otherwise it is the ratio of their medians, and its interval runs between the
    worst and the best case of their own intervals."""
    times, others = row.get(FINAL_TIMES), over.get(FINAL_TIMES)
    if times and others and len(times) == len(others):
        found = estimate(list(map(operator.truediv, others, times)))
        return Ratio(found.median, found.low, found.high)
    return Ratio(
        over["time_us"] / row["time_us"],
        over["time_low_us"] / row["time_high_us"],
        over["time_high_us"] / row["time_low_us"],
    )


def clearly_faster(row: Row, than: Row) -> bool:
    return speedup_of(row, than).outcome == "win"


def read_timings(folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A run's timings with FINAL_TIMES, which is empty where the folder has no samples. Sustained
    candidates run for seconds in turn, so their samples do not pair."""
    timings, provenance = read_table(Store(folder).table("timings"))
    by_candidate: dict[tuple[str, ...], list[float]] = {}
    if (table := Store(folder).table("samples")).exists():
        samples = read_table(table)[0]
        final = samples[(samples["stage"] == "final") & (samples["mode"] != "sustained")]
        for *candidate, time_us in zip(
            *(final[n].tolist() for n in (*_CANDIDATE, "time_us")), strict=True
        ):
            by_candidate.setdefault(tuple(candidate), []).append(time_us)
    candidates = zip(*(timings[name].tolist() for name in _CANDIDATE), strict=True)
    times = [tuple(by_candidate.get(candidate, ())) for candidate in candidates]
    return timings.assign(**{FINAL_TIMES: pd.Series(times, dtype=object)}), provenance
