"""The median of timing samples, and how well it is known."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

import numpy as np

METHOD_VERSION = 2  # Raise it with any change to timing after which times no longer compare.
PRECISION = 0.005
FEWEST_FOR_INTERVAL = 6  # With fewer, even the extremes hold the median less than 95% of the time.


@dataclass(frozen=True)
class Estimate:
    median: float
    low: float
    high: float
    count: int

    @property
    def precise(self) -> bool:
        spread = max(self.median - self.low, self.high - self.median)
        return self.count >= FEWEST_FOR_INTERVAL and spread <= PRECISION * self.median


@cache
def _trimmed(count: int) -> int:
    """How many samples at each end lie outside the 95% interval: a binomial tail of 2.5%."""
    trimmed, ways = 0, 1
    while 40 * (ways := ways + math.comb(count, trimmed + 1)) <= 2**count:
        trimmed += 1
    return trimmed


def _samples_as_one(samples: Sequence[float], median: float) -> float:
    """How many consecutive samples say only as much about the median as one independent sample.

    It adds up the autocorrelation of being above the median, for as long as that is positive.
    """
    sides = np.sign(np.array(samples, float) - median)
    sides -= sides.mean()
    if len(samples) < FEWEST_FOR_INTERVAL or not sides.any():
        return 1
    correlations = np.correlate(sides, sides, "full")[len(sides) :] / (sides @ sides)
    return 1 + 2 * float(sum(takewhile(lambda value: value > 0, correlations)))


def estimate(samples: Sequence[float]) -> Estimate:
    """The median with its 95% interval, which comes from order statistics and so assumes no
    distribution. `samples` are in the order of time. Where they drift, as under a power limit, they
    count as fewer."""
    ordered, median = sorted(samples), statistics.median(samples)
    independent = max(1, round(len(samples) / _samples_as_one(samples, median)))
    trimmed = _trimmed(independent) * len(samples) // independent
    return Estimate(median, ordered[trimmed], ordered[-1 - trimmed], len(ordered))
