import numpy as np
import pytest

from ridgepoint.measure.statistics import estimate


@pytest.mark.parametrize(
    ("count", "low", "high"), [(6, 1, 6), (9, 2, 8), (31, 10, 22), (100, 40, 61)]
)
def test_the_interval_has_the_tabulated_ranks(count, low, high):
    found = estimate(list(range(count, 0, -1)))
    assert (found.low, found.median, found.high) == (low, (count + 1) / 2, high)


def test_the_interval_holds_the_median_of_a_skewed_law():
    trials = [estimate(list(s)) for s in np.random.default_rng(0).exponential(1, (2000, 17))]
    assert 0.94 < np.mean([e.low <= np.log(2) <= e.high for e in trials]) < 0.98


def test_precision_needs_enough_samples_and_a_narrow_interval():
    assert not estimate([100.0] * 5).precise
    assert estimate([100.0] * 8 + [500.0]).precise
    assert not estimate([100.0] * 7 + [100.6] * 2).precise
