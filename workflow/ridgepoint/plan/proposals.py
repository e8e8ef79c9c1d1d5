"""Chooses the next points of a guided search from the times of those tried so far.

Candidates come from three places: Optuna, which finds the good regions of a large space; the
neighbours of the fastest points, since times within a region are rough; and random draws. The model
in surrogate.py ranks them all.
"""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

from ridgepoint.plan.space import MOST_DRAWS, Point, Product, canonical, drawn
from ridgepoint.spec.case import Case, Value
from ridgepoint.store.jobs import SearchTrial

FEWEST_IN_A_ROUND, MOST_ROUNDS = 4, 16  # A round is a race, and its points compile side by side.
RANDOM_SHARE = 0.27  # The share of the trials that the first, random round takes.
# A point is one value for each of the kernel's parameters. Optuna, the tuning library, often
# suggests points again, so a round of n points asks it for ASKS * n suggestions.
ASKS = 10
# A point's neighbours differ from it in one parameter, by up to REACH places in that parameter's
# sorted values.
REACH = 4
DRAWN = 1000  # How many random points the model ranks in each round, beside the proposed ones.
# NEIGHBOURS_SHARE of each round is kept for neighbours of the CENTRES fastest points so far.
NEIGHBOURS_SHARE, CENTRES = 0.25, 3


def fastest_first(trials: Iterable[SearchTrial]) -> list[Point]:
    """The points that have a time."""
    timed = (trial for trial in trials if trial.time_us)
    return [trial.params for trial in sorted(timed, key=lambda trial: trial.time_us or 0)]


@dataclass(frozen=True)
class Proposals:
    """The points of `products` that meet their conditions at `case`. The same trials always lead
    to the same proposals, so a search that was stopped goes on as it would have."""

    products: Sequence[Product]
    case: Case
    seed: str
    trials: int

    @cached_property
    def _axes(self) -> dict[str, list[Value]]:
        """The values of each parameter, with numbers in rising order."""
        axes = {}
        for name in sorted(self.products[0].axes):
            values = {value for product in self.products for value in product.axes[name]}
            axes[name] = sorted(values, key=lambda value: (isinstance(value, str), value))
        return axes

    def admits(self, point: Point) -> bool:
        return any(
            point.keys() == product.axes.keys()
            and all(value in product.axes[name] for name, value in point.items())
            and product.admitting(point, [self.case])
            for product in self.products
        )

    def _at_random(self) -> Iterator[Point]:
        pairs = drawn(self.products, self.seed, MOST_DRAWS)
        return (point for product, point in pairs if product.admitting(point, [self.case]))

    @cached_property
    def _drawn(self) -> list[Point]:
        return list(islice(self._at_random(), DRAWN))

    def _neighbours(self, point: Point) -> Iterator[Point]:
        """The points that differ from this one in one parameter, by up to REACH places."""
        for name, values in self._axes.items():
            place = values.index(point[name])
            near = values[max(0, place - REACH) : place + REACH + 1]
            yield from filter(self.admits, (point | {name: value} for value in near))

    def _from_optuna(self, tried: Sequence[SearchTrial], count: int) -> Iterator[Point]:
        """Optuna sees the place of a value on its axis, so that 32 is as near to 64 as to 16. A
        point that failed counts as slower than any other."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        kinds: dict[str, Any] = {
            name: optuna.distributions.CategoricalDistribution(range(len(values)))
            if any(isinstance(value, str) for value in values)
            else optuna.distributions.IntDistribution(0, len(values) - 1)
            for name, values in self._axes.items()
        }
        seed = random.Random(f"{self.seed}/{len(tried)}").getrandbits(32)
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=True, seed=seed)
        study = optuna.create_study(sampler=sampler)
        for trial in tried:
            places = {name: self._axes[name].index(value) for name, value in trial.params.items()}
            time = trial.time_us or math.inf
            study.add_trial(optuna.create_trial(params=places, distributions=kinds, value=time))
        for _ in range(ASKS * count):
            asked = study.ask(kinds)
            study.tell(asked, state=optuna.trial.TrialState.FAIL)  # The sampler ignores it.
            point = {name: self._axes[name][place] for name, place in asked.params.items()}
            if self.admits(point):
                yield point

    def _guided(self, tried: Sequence[SearchTrial], count: int) -> Iterator[Point]:
        """Untried points for a round of `count`: first some neighbours of the fastest points, then
        all candidates as the model ranks them. A point can come twice, and the caller skips it."""
        from ridgepoint.plan.surrogate import most_promising_first  # Only a search needs NumPy.

        neighbours = [list(self._neighbours(point)) for point in fastest_first(tried)[:CENTRES]]
        offered = chain(*neighbours, self._from_optuna(tried, count), self._drawn)
        pool = {canonical(point): point for point in offered}
        for trial in tried:
            pool.pop(canonical(trial.params), None)
        ranked = most_promising_first(self._axes, tried, list(pool.values()))
        near = (point for group in neighbours for point in ranked if point in group)
        yield from islice(near, round(NEIGHBOURS_SHARE * count))
        yield from ranked

    def after(self, tried: Sequence[SearchTrial], first: Point | None = None) -> list[Point]:
        """The next round, which is empty once the trials or the points are used up. It starts
        with `first`, unless that was tried or is no longer in the space."""
        count = max(FEWEST_IN_A_ROUND, self.trials // MOST_ROUNDS)
        if not tried:
            count = max(count, round(RANDOM_SHARE * self.trials))
        count = min(count, self.trials - len(tried))
        if count <= 0:
            return []
        seen = {canonical(trial.params) for trial in tried}

        def untried(points: Iterable[Point]) -> Iterator[Point]:
            for point in points:
                if canonical(point) not in seen:
                    seen.add(canonical(point))
                    yield point

        offered = chain(
            untried([first] if first and self.admits(first) else []),
            untried(self._guided(tried, count) if fastest_first(tried) else []),
            untried(self._at_random()),
        )
        return list(islice(offered, count))
