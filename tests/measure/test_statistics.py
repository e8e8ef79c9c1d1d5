import numpy as np
import pytest

from ridgepoint.measure.timing.statistics import estimate


@pytest.mark.parametrize(
    ("count", "low", "high"), [(6, 1, 6), (9, 2, 8), (31, 10, 22), (100, 40, 61)]
)
def test_the_interval_has_the_tabulated_ranks(count, low, high):
    found = estimate([1 + i // 2 if i % 2 else count - i // 2 for i in range(count)])  # No drift.
    assert (found.low, found.median, found.high) == (low, (count + 1) / 2, high)


def test_the_interval_holds_the_median_of_a_skewed_law():
    trials = [estimate(list(s)) for s in np.random.default_rng(0).exponential(1, (2000, 17))]
    assert 0.94 < np.mean([e.low <= np.log(2) <= e.high for e in trials]) < 0.98


def test_precision_needs_enough_samples_and_a_narrow_interval():
    assert not estimate([100.0] * 5).precise
    assert estimate([100.0] * 8 + [500.0]).precise
    assert not estimate([100.0] * 7 + [100.6] * 2).precise


@pytest.mark.parametrize(("correlation", "count"), [(0.38, 31), (0.38, 100), (0.8, 100)])
def test_the_interval_holds_the_median_of_samples_that_drift(correlation, count):
    samples = np.random.default_rng(0).normal(size=(1000, count + 20))
    for i in range(1, count + 20):
        samples[:, i] += correlation * samples[:, i - 1]
    assert np.mean([e.low <= 0 <= e.high for e in map(estimate, samples[:, 20:].tolist())]) > 0.92
