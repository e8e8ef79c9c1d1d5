"""Which of the card's measured roofs binds a result."""

import pandas as pd

from ridgepoint.tables.ratios import Row


class Limits:
    """`measured` and `datasheet` hold each roof's value, where it is known."""

    def __init__(self, roofs: pd.DataFrame) -> None:
        roofs = roofs[roofs["status"] == "ok"].set_index("roof")
        self.measured = {str(name): value for name, value in roofs["value"].items()}
        known = roofs.reindex(columns=["datasheet"])["datasheet"].dropna()
        self.datasheet = {str(name): value for name, value in known.items()}

    def __repr__(self) -> str:
        return f"Limits({self.measured}, {self.datasheet})"

    @property
    def gb_per_s(self) -> float:
        return float(max(self.measured.get("read", 0), self.measured.get("copy", 0)))

    def times_us(self, row: Row) -> dict[str, float]:
        """How long the row's work would take at each roof alone."""
        times = {}
        if self.gb_per_s:
            times["memory"] = row["bytes"] / self.gb_per_s / 1e3
        if row["roof"] in self.measured:
            times["maths"] = row["flops"] / self.measured[row["roof"]] / 1e6
        if "launch" in self.measured:
            times["launch"] = self.measured["launch"]
        return times

    def binding(self, row: Row, floor_us: float) -> tuple[str, float]:
        """The floor or the arithmetic roof, whichever takes longer, with its time. The floor
        computes nothing, so it can be far below what the arithmetic allows."""
        roof_us = self.times_us(row).get("maths", 0)
        return ("roof", roof_us) if roof_us > floor_us else ("floor", floor_us)

    def share(self, row: Row, floor: Row | None) -> str:
        """How close the row is to the limit that binds it, in words."""
        if not floor:
            return ""
        name, least_us = self.binding(row, floor["time_us"])
        return f"{least_us / row['time_us']:.0%} of {name}"

    def is_bound_by_maths(self, row: Row) -> bool:
        times = self.times_us(row)
        return times.get("maths", 0) > times.get("memory", 0)
