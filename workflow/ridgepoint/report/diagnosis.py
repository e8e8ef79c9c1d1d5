"""What the measured facts say of one result, and where a winner depends on the mode."""

import math
from collections.abc import Iterator

import pandas as pd

from ridgepoint.report.summary import case_name
from ridgepoint.tables.rank import COLD_MODES, MODES, Row, clearly_faster, leaders

FULL_WAVE = 0.9


class Diagnosis:
    def __init__(self, timings: pd.DataFrame, roofs: pd.DataFrame, builds: pd.DataFrame) -> None:
        roofs = roofs[roofs["status"] == "ok"]
        self._roofs = dict(zip(roofs["roof"], roofs["value"], strict=True))
        floors = leaders(timings[timings["kind"] == "floor"]).to_dict("records")
        self._floors = {(row["race"], row["mode"]): row["time_us"] for row in floors}
        builds = builds.dropna(subset="kernel")
        self._spills = {
            (row["build"], row["kernel"]): row["spill_store_bytes"]
            for row in builds.to_dict("records")
        }

    def _limits(self, row: Row) -> dict[str, float]:
        """How long the work would take at each roof alone. Warm operands do not come from
        memory."""
        roofs, limits = self._roofs, {}
        memory = max(roofs.get("read", 0), roofs.get("copy", 0))
        if memory and row["mode"] in COLD_MODES:
            limits["memory"] = row["bytes"] / memory / 1e3
        if row["roof"] in roofs and row["kind"] != "floor":
            limits["maths"] = row["flops"] / roofs[row["roof"]] / 1e6
        if "launch" in roofs:
            limits["launch"] = roofs["launch"]
        return limits

    def _facts(self, row: Row) -> Iterator[str]:
        if limits := self._limits(row):
            bound = max(limits, key=limits.__getitem__)
            yield f"bound by {bound} ({limits[bound]:,.1f} µs at the roof)"
        floor = 0 if row["kind"] == "floor" else self._floors.get((row["race"], row["mode"]), 0)
        # The floor computes nothing, so it can be far below what the arithmetic allows.
        name, least = max(("floor", floor), ("roof", limits.get("maths", 0)), key=lambda p: p[1])
        if floor:
            left = row["time_us"] - least
            yield f"{abs(left):,.1f} µs {'above' if left >= 0 else 'below'} the {name}"
        if spilt := self._spills.get((row["build"], row["kernel"])):
            yield f"spills {spilt:.0f} bytes a thread"
        if pd.notna(row["occupancy"]):
            yield f"occupancy {row['occupancy']:.0%}"
        if pd.notna(row["waves"]) and not row["splits_k"] and 0 < row["waves"] % 1 < FULL_WAVE:
            which = "only wave" if row["waves"] < 1 else f"last of {math.ceil(row['waves'])} waves"
            yield f"the {which} is {row['waves'] % 1:.0%} full"

    def of(self, row: Row) -> str:
        line = "; ".join(self._facts(row)) if row["status"] == "ok" else ""
        return line and f"{line[0].upper()}{line[1:]}."


def mode_warnings(timings: pd.DataFrame) -> Iterator[str]:
    """A warning for each race whose winner, without prepared weights, depends on the mode. A
    winner that ties in the other mode does not count."""
    best = leaders(timings[timings["kind"].isin(("own", "peer"))])
    best = best[(best["kind"] == "peer") | ~best["prepared"].astype(bool)]
    for _, race in best.groupby(["experiment", "race"], sort=False):
        of_mode = (race[race["mode"] == mode].sort_values("time_us") for mode in MODES)
        first, *others = (rows.to_dict("records") for rows in of_mode if not rows.empty)
        for rows in others:
            same = next((row for row in rows if row["series"] == first[0]["series"]), None)
            if same and clearly_faster(rows[0], same):
                yield (
                    f"{same['experiment']}, {case_name(same)}: the winner changes with the mode. "
                    f"It is {same['series']} when {first[0]['mode']}, "
                    f"but {rows[0]['series']} when {same['mode']}."
                )
