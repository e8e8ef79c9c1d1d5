"""A guided search: short races of a few points each, and then the fastest in an ordinary race.

Each round is an ordinary check and race in the store, so it is out of date whenever those are. A
journal keeps only which points each round had.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ridgepoint.config.models import Config, Guided
from ridgepoint.files import read_json, write_text
from ridgepoint.plan.builds import Builds
from ridgepoint.plan.experiment import experiment_jobs
from ridgepoint.plan.proposals import Proposals, fastest_first
from ridgepoint.plan.space import Point, Product, canonical
from ridgepoint.plan.sweep import Sweep
from ridgepoint.spec.case import Case
from ridgepoint.spec.variant import Variant
from ridgepoint.store.jobs import ExperimentJobs, Search, SearchTrial, Setting
from ridgepoint.store.keys import key_of

FINALISTS = 5
ROUND_BUDGET_S = 0.5


class Journal(BaseModel):
    """`winner` is the fastest point of the search that last came to its end."""

    plan: str = ""  # The key of the space, the seed and the number of trials.
    rounds: list[list[Point]] = []
    winner: Point | None = None


def _journal_in(file: Path | None) -> Journal:
    with suppress(FileNotFoundError, ValidationError):  # A journal only saves time.
        return Journal.model_validate_json(file.read_bytes()) if file else Journal()
    return Journal()


@dataclass(frozen=True)
class Searcher:
    """`try_out` runs the jobs of a round. Without it, a search ends at the first round that has no
    result."""

    config: Config
    setting: Setting
    builds: Builds
    try_out: Callable[[ExperimentJobs], None] | None

    def _trials(
        self, sweep: Sweep, variant: Variant, case: Case, points: list[Point], may_run: bool
    ) -> list[SearchTrial] | None:
        """None if the round has no result, and may not run."""
        brief = {
            "modes": sweep.experiment.modes[:1],
            "budget_s": ROUND_BUDGET_S,
            "breakdown": False,
        }
        alone = replace(
            sweep,
            experiment=sweep.experiment.model_copy(update=brief),
            spaces=[(variant, [])],
            chosen={variant.name: [points]},
            only_case=case,
        )
        jobs = experiment_jobs(alone, self.config, self.setting, self.builds)
        store = self.builds.revisions.store
        if not (store and jobs.races):
            return None
        if not (result := store.result(jobs.races[0])).exists():
            if not (may_run and self.try_out):
                return None
            self.try_out(jobs)
        rows = read_json(result)["rows"]
        times = {
            canonical(row["params"]): row.get("time_us") for row in rows if row["status"] == "ok"
        }
        return [SearchTrial(point, times.get(canonical(point))) for point in points]

    def _search(
        self, sweep: Sweep, variant: Variant, space: list[Product], case: Case, most: int
    ) -> tuple[list[SearchTrial], list[Point]]:
        """The trials, and the points for the final race."""
        seed, store = f"{self.config.seed}/{variant.name}", self.builds.revisions.store
        key = key_of(sweep.experiment.name, variant.name, case.shape, case.options)
        file = store.cache("searches") / f"{key}.json" if store else None
        old, proposals = _journal_in(file), Proposals(space, case, seed, most)
        written = [(each.axes, [text for text, _ in each.conditions]) for each in space]
        new = Journal(plan=key_of(seed, most, written), winner=old.winner)
        tried: list[SearchTrial] = []
        for points in old.rounds if old.plan == new.plan else ():
            if (found := self._trials(sweep, variant, case, points, may_run=False)) is None:
                break
            new.rounds.append(points)
            tried += found
        while points := proposals.after(tried, old.winner):
            new.rounds.append(points)
            if (found := self._trials(sweep, variant, case, points, may_run=True)) is None:
                return tried, points
            if file and self.try_out:
                write_text(file, new.model_dump_json())
            tried += found
        if file and self.try_out and (ranked := fastest_first(tried)):
            write_text(file, new.model_copy(update={"winner": ranked[0]}).model_dump_json())
        # Where nothing ran, the final race shows why.
        return tried, (fastest_first(tried) or [trial.params for trial in tried])[:FINALISTS]

    def narrowed(self, sweep: Sweep) -> tuple[Sweep, list[Search]]:
        """The sweep with only the finalists of its own variants, and how they were found."""
        guided, searches, chosen = sweep.experiment.search, [], {}
        if not isinstance(guided, Guided):
            return sweep, []
        for variant, space in sweep.spaces:
            if variant.kind != "own" or sum(product.size for product in space) <= FINALISTS:
                continue
            found = [
                self._search(sweep, variant, space, case, guided.trials) for case in sweep.cases
            ]
            if any(finalists for _, finalists in found):
                chosen[variant.name] = [finalists for _, finalists in found]
            searches += [
                Search(sweep.experiment.name, variant.name, case, tuple(tried))
                for case, (tried, _) in zip(sweep.cases, found, strict=True)
                if tried
            ]
        return replace(sweep, chosen=chosen), searches
