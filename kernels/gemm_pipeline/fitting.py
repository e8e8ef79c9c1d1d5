"""Fits the model's constants to measured tilings, and judges them on other shapes.

What matters is the order of a race's tilings, so errors are taken mostly relative to its mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from .candidates import FIELDS
from .model import Heuristic, estimated_us
from .tiling import NO_STREAM, Gemm, Tiling

FOLDS = 5
HOPELESS = 1.6  # A tiling so many times slower than the best says little about the leaders.
LAUNCH_US = 3.0  # What every tiling takes beyond the model's time.
NOISE = 0.03  # Errors larger than this share count less than their square.
MEAN_WEIGHT = 0.2  # The share of a race's mean error that counts, to keep the times to scale.
PULL = 0.03  # Holds a constant near its old value where the timings say little of it.

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Timing:
    race: str
    tiling: Tiling
    time_us: float


def tiling_of(gemm: Gemm, decided: Mapping[str, Any], multiprocessors: int) -> Tiling:
    """The inverse of Tiling.params."""
    share_m, share_n = map(int, decided["cluster"].split("x"))
    found = Tiling(
        gemm,
        multiprocessors,
        tile_m=decided["tile_m"],
        tile_n=decided["tile_n"],
        share_m=share_m,
        share_n=share_n,
        splits=decided.get("splits", 1),
        in_cluster=decided.get("exchange") == "cluster",
        stream_waves=decided.get("stream_waves", NO_STREAM),
        ping_pong=decided.get("consumers") == "ping_pong",
        blocks_per_sm=decided.get("blocks_per_sm", 1),
    )
    return found.on(gemm.tile_of(found.tile_m, found.tile_n, found.ping_pong))


class _Table:
    """Timings as arrays, with one Tiling for each kind of GEMM."""

    def __init__(self, timings: Sequence[Timing]) -> None:
        kinds: dict[Gemm, list[Timing]] = {}
        for timing in timings:
            kind = replace(timing.tiling.gemm, m=0, n=0, k=0, batch=0, tall_tiles=())
            kinds.setdefault(kind, []).append(timing)
        self._tilings = [self._joined([each.tiling for each in group]) for group in kinds.values()]
        in_order = [timing for group in kinds.values() for timing in group]
        self.times = np.array([timing.time_us for timing in in_order])
        self.races = np.unique([timing.race for timing in in_order], return_inverse=True)[1]

    @staticmethod
    def _joined(tilings: Sequence[Tiling]) -> Tiling:
        def arrays(each: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
            return {name: np.array([getattr(one, name) for one in each]) for name in names}

        sizes = arrays([tiling.gemm for tiling in tilings], ("m", "n", "k", "batch"))
        return replace(
            tilings[0], gemm=replace(tilings[0].gemm, **sizes), **arrays(tilings, FIELDS)
        )

    def estimates(self, heuristic: Heuristic) -> Floats:
        return np.concatenate([estimated_us(tiling, heuristic) for tiling in self._tilings])


def shares_of_best(timings: Sequence[Timing], heuristic: Heuristic) -> list[float]:
    """For each race, the best time over that of the measured tiling which the model ranks first."""
    table = _Table(timings)
    estimates, shares = table.estimates(heuristic), []
    for race in np.unique(table.races):
        times = table.times[table.races == race]
        shares.append(times.min() / times[estimates[table.races == race].argmin()])
    return shares


def fitted(timings: Sequence[Timing], start: Heuristic) -> Heuristic:
    """The timings are all of kernels that decode their weights, or all of others."""
    best: dict[str, float] = {}
    for timing in timings:
        best[timing.race] = min(timing.time_us, best.get(timing.race, np.inf))
    table = _Table([each for each in timings if each.time_us < HOPELESS * best[each.race]])
    part = "decoding" if timings[0].tiling.gemm.decodes else "constants"
    old = getattr(start, part).model_dump()

    def scaled(logs: Floats) -> Heuristic:
        pairs = zip(old.items(), np.exp(logs), strict=True)
        new = {name: float(value * factor) for (name, value), factor in pairs}
        return start.model_copy(update={part: getattr(start, part).model_copy(update=new)})

    def residuals(logs: Floats) -> Floats:
        errors = np.log((table.estimates(scaled(logs)) + LAUNCH_US) / table.times)
        means = np.bincount(table.races, errors) / np.bincount(table.races)
        return np.concatenate([errors - (1 - MEAN_WEIGHT) * means[table.races], PULL * logs])

    found = least_squares(
        residuals, np.zeros(len(old)), bounds=(-3, 3), loss="soft_l1", f_scale=NOISE, diff_step=1e-3
    )
    return scaled(found.x)


def weights_of(timing: Timing) -> tuple[int, int]:
    return timing.tiling.gemm.n, timing.tiling.gemm.k


def held_out_shares(timings: Sequence[Timing], start: Heuristic) -> list[float]:
    """As shares_of_best, with each race judged by a fit that has seen no weights of its shape."""
    fold_of = {shape: i % FOLDS for i, shape in enumerate(sorted(set(map(weights_of, timings))))}
    shares = []
    for fold in sorted(set(fold_of.values())):
        seen = [each for each in timings if fold_of[weights_of(each)] != fold]
        unseen = [each for each in timings if fold_of[weights_of(each)] == fold]
        shares += shares_of_best(unseen, fitted(seen, start))
    return shares
