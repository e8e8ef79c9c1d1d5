"""What the measured facts say of one result, and where a winner depends on the mode."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from ridgepoint.measure.counters import STALLS
from ridgepoint.report.cells import case_name
from ridgepoint.report.limits import Limits
from ridgepoint.tables.rank import COLD_MODES, MODES, leaders
from ridgepoint.tables.ratios import Row, clearly_faster

FULL_WAVE = 0.9
FAR = 2  # A kernel that takes so many times its limit is held back by something else.
WASTEFUL, CONFLICTED = 1.1, 0.1  # Below these, bytes moved and bank conflicts go unsaid.


def _from_counters(profile: Row) -> Iterator[str]:
    if profile["moved_over_useful"] > WASTEFUL:
        yield f"moves {profile['moved_over_useful']:.1f} times its useful bytes"
    if profile["tensor_pipe_share"] > 0:
        yield f"the tensor pipe is busy {profile['tensor_pipe_share']:.0%} of the time"
    if profile["bank_conflict_share"] > CONFLICTED:
        yield f"{profile['bank_conflict_share']:.0%} of shared-memory wavefronts are bank conflicts"
    if (stall := profile["stall"]) in STALLS:
        yield f"warps wait most for {STALLS[stall]} ({stall}, {profile['stall_share']:.0%})"


class Diagnosis:
    def __init__(
        self,
        timings: pd.DataFrame,
        roofs: pd.DataFrame,
        builds: pd.DataFrame,
        profiles: Mapping[tuple[str, str], Row] | None = None,
    ) -> None:
        self.limits, self._profiles = Limits(roofs), profiles or {}
        floors = leaders(timings[timings["kind"] == "floor"]).to_dict("records")
        self._floors = {(row["race"], row["mode"]): row["time_us"] for row in floors}
        builds = builds.dropna(subset="kernel")
        self._spills = {
            (row["build"], row["kernel"]): row["spill_store_bytes"]
            for row in builds.to_dict("records")
        }

    def _limits(self, row: Row) -> dict[str, float]:
        """Warm operands do not come from memory, and a floor computes nothing."""
        absent = {"memory": row["mode"] not in COLD_MODES, "maths": row["kind"] == "floor"}
        return {name: t for name, t in self.limits.times_us(row).items() if not absent.get(name)}

    def _floor_us(self, row: Row) -> float:
        return 0 if row["kind"] == "floor" else self._floors.get((row["race"], row["mode"]), 0)

    def _about_the_kernel(self, row: Row) -> Iterator[str]:
        if floor := self._floor_us(row):
            name, least = self.limits.binding(row, floor)
            left = row["time_us"] - least
            yield f"{abs(left):,.1f} µs {'above' if left >= 0 else 'below'} the {name}"
        if spilt := self._spills.get((row["build"], row["kernel"])):
            yield f"spills {spilt:.0f} bytes a thread"
        profile = self._profiles.get((row["race"], row["row_id"]))
        if profile and pd.notna(profile["achieved_occupancy"]):
            yield f"achieved occupancy {profile['achieved_occupancy']:.0%}"
        elif pd.notna(row["occupancy"]):
            yield f"occupancy {row['occupancy']:.0%}"
        if pd.notna(row["waves"]) and not row["splits_k"] and 0 < row["waves"] % 1 < FULL_WAVE:
            which = "only wave" if row["waves"] < 1 else f"last of {math.ceil(row['waves'])} waves"
            yield f"the {which} is {row['waves'] % 1:.0%} full"
        if profile:
            yield from _from_counters(profile)

    def _sentences(self, row: Row) -> Iterator[str]:
        if limits := self._limits(row):
            bound = max(limits, key=limits.__getitem__)
            yield f"The problem is limited by {bound}: {limits[bound]:,.1f} µs at the roof."
        if facts := "; ".join(self._about_the_kernel(row)):
            yield f"This kernel: {facts}."
        least = max([self._floor_us(row), *limits.values()])
        if least and row["kind"] != "floor" and (times := row["time_us"] / least) >= FAR:
            is_profiled = (row["race"], row["row_id"]) in self._profiles
            advice = "" if is_profiled else " `snakemake --cores 1 profile` shows what does."
            yield f"It takes {times:,.0f} times the limit, so that does not hold it back.{advice}"

    def of(self, row: Row) -> str:
        return " ".join(self._sentences(row)) if row["status"] == "ok" else ""


def mode_warnings(timings: pd.DataFrame) -> Iterator[str]:
    """A warning for each race whose winner, without prepared weights, depends on the mode. A
    winner that ties in the other mode does not count."""
    best = leaders(timings[timings["kind"].isin(("own", "peer"))])
    best = best[(best["kind"] == "peer") | ~best["prepared"].astype(bool)]
    races: dict[tuple[str, str], list[Row]] = {}
    for row in best.to_dict("records"):
        races.setdefault((row["experiment"], row["race"]), []).append(row)
    for race in races.values():
        race.sort(key=lambda row: row["time_us"])
        first, *others = filter(None, ([r for r in race if r["mode"] == mode] for mode in MODES))
        for rows in others:
            same = next((row for row in rows if row["series"] == first[0]["series"]), None)
            if same and clearly_faster(rows[0], same):
                yield (
                    f"{same['experiment']}, {case_name(same)}: the winner changes with the mode. "
                    f"It is {same['series']} when {first[0]['mode']}, "
                    f"but {rows[0]['series']} when {same['mode']}."
                )
