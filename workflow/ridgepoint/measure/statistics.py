"""The median of timing samples, and how well it is known."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

METHOD_VERSION = 1  # Raise it with any change to timing after which times no longer compare.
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


def estimate(samples: Sequence[float]) -> Estimate:
    """The median with its 95% interval, which comes from order statistics and so assumes no
    distribution."""
    ordered, trimmed = sorted(samples), _trimmed(len(samples))
    return Estimate(
        statistics.median(ordered), ordered[trimmed], ordered[-1 - trimmed], len(ordered)
    )
