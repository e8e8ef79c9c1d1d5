"""How many problems of a suite are solved, and how many faster than each baseline."""

from typing import Any

import pandas as pd
from pydantic import BaseModel

from ridgepoint.tables.rank import leaders
from ridgepoint.tables.ratios import speedup_of
from ridgepoint.tables.schema import FAILURES


class Suite(BaseModel):
    """`faster_than` counts, for each peer that was timed, the problems with a right candidate that
    beats it at every shape, by more than the ratio's interval."""

    problems: int
    right: int
    faster_than: dict[str, int]

    def __str__(self) -> str:
        counts = {"right": self.right} | {
            f"faster than {k}": n for k, n in self.faster_than.items()
        }
        shares = (f"{n} {what} ({n / self.problems:.0%})" for what, n in counts.items())
        return f"Of {self.problems} problems: {', '.join(shares)}."


def _beats(best: pd.DataFrame, own: str, peer: str) -> bool:
    for _, race in best.groupby("race"):
        ours, theirs = (race[race["variant"] == name].to_dict("records") for name in (own, peer))
        if not (ours and theirs and speedup_of(ours[0], theirs[0]).low > 1):
            return False
    return len(best) > 0


def suite_of(checks: pd.DataFrame, timings: pd.DataFrame, problems: int) -> Suite:
    """`problems` also counts those that could not be run, which have no rows."""
    own = pd.concat(t[["experiment", "variant", "kind", "status"]] for t in (checks, timings))
    statuses = own[own["kind"] == "own"].groupby(["experiment", "variant"])["status"].agg(set)
    right: list[Any] = [
        key for key, seen in statuses.items() if "ok" in seen and seen.isdisjoint(FAILURES)
    ]
    best = leaders(timings) if len(timings) else timings
    return Suite(
        problems=problems,
        right=len({problem for problem, _ in right}),
        faster_than={
            peer: len({p for p, name in right if _beats(best[best["experiment"] == p], name, peer)})
            for peer in best.loc[best["kind"] == "peer", "variant"].unique()
        },
    )
