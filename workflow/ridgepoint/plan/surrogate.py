"""Guesses a kernel's speed at the points that a search has not tried, with a Gaussian process.

A kernel's speed often follows the product of two parameters, such as a tile's area or its bytes
times the stages. So each such product is a feature too, and the fit finds the few features that
matter. Optuna's own Gaussian process takes no derived features, and needs PyTorch.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ridgepoint.plan.space import Point
from ridgepoint.spec.case import Value
from ridgepoint.spec.launch import ceil_div
from ridgepoint.store.jobs import SearchTrial

Array = NDArray[np.float64]

MOST_TRIALS = 128  # The most trials that the model is fitted to. Its cost grows with their cube.
NOISE = 0.01  # The variance of a measured speed, as a share of the variance of all speeds.
OPTIMISM = 2  # A point is ranked by its expected speed plus this many standard deviations.
# Each feature has a weight, which says how much speed depends on it. The fit starts from equal
# weights that add up to PRIOR_SUM, and lets their logarithms move by about PRIOR_SPREAD.
PRIOR_SUM, PRIOR_SPREAD = 6.0, 3.0
# Those weights are fitted in STEPS steps. Each changes a weight by a factor of up to exp(STEP).
STEPS, STEP = 30, 0.4


def _columns(axes: Mapping[str, Sequence[Value]], points: Sequence[Point]) -> Iterator[Array]:
    numbers = []
    for name, values in axes.items():
        places = np.array([values.index(point[name]) for point in points])
        if any(isinstance(value, str) for value in values):
            yield from (1.0 * (places == place) for place in range(len(values)))
        elif len(values) > 1:
            # Sizes are compared by their log2, so 32 is as near to 64 as to 16. A parameter that
            # can be 0 or less has no log2, so its place among the sorted values stands in.
            has_logs = float(values[0]) > 0
            numbers.append(np.log2(np.array(values, float))[places] if has_logs else 1.0 * places)
    yield from numbers
    yield from (a + b for a, b in combinations(numbers, 2))  # The logarithms of products.


def _features(axes: Mapping[str, Sequence[Value]], points: Sequence[Point]) -> Array:
    """The model's inputs: a row for each point, and a column for each parameter and each product
    of two. Every column is scaled to a range of 1, so that their distances compare."""
    return np.array([c / np.ptp(c) for c in _columns(axes, points) if np.ptp(c) > 1e-9]).T


def _weights(distances: Array, speeds: Array) -> Array:
    """Finds how much the kernel's speed depends on each feature, by gradient ascent on the
    likelihood of the measured speeds. `distances[i, j, f]` is how far trials i and j are apart in
    feature f."""
    count, _, features = distances.shape
    prior = np.log(PRIOR_SUM / features)
    logs = np.full(features, prior)
    for _ in range(STEPS):
        covariance = np.exp(-distances @ np.exp(logs))
        inverse = np.linalg.inv(covariance + NOISE * np.eye(count))
        solved = inverse @ speeds
        by_entry = (np.outer(solved, solved) * count / (speeds @ solved) - inverse) * covariance / 2
        slope = -np.tensordot(by_entry, distances) * np.exp(logs) - (logs - prior) / PRIOR_SPREAD**2
        logs += STEP * slope.clip(-1, 1)
    return np.asarray(np.exp(logs))


def _thinned(tried: Sequence[SearchTrial]) -> list[SearchTrial]:
    """At most MOST_TRIALS: the fastest, and an even sample of the others."""
    ranked, half = sorted(tried, key=lambda trial: trial.time_us or np.inf), MOST_TRIALS // 2
    return ranked[:half] + ranked[half :: max(1, ceil_div(len(ranked) - half, half))]


def most_promising_first(
    axes: Mapping[str, Sequence[Value]], tried: Sequence[SearchTrial], points: Sequence[Point]
) -> list[Point]:
    """`axes` has each parameter's values, with numbers in rising order. A trial that failed has the
    speed 0."""
    tried = _thinned(tried)
    speeds = np.array([1 / trial.time_us if trial.time_us else 0 for trial in tried])
    if not (points and np.ptp(speeds)):
        return list(points)
    speeds = (speeds - speeds.mean()) / speeds.std()
    features = _features(axes, [*(trial.params for trial in tried), *points])
    distances = np.abs(features[:, None] - features[: len(tried)])
    covariance = np.exp(-distances @ _weights(distances[: len(tried)], speeds))
    among_tried, with_tried = np.split(covariance, [len(tried)])
    inverse = np.linalg.inv(among_tried + NOISE * np.eye(len(tried)))
    unexplained = (1 - (with_tried @ inverse * with_tried).sum(1)).clip(0)
    deviation = np.sqrt(unexplained * (speeds @ inverse @ speeds) / len(tried))
    hope = with_tried @ inverse @ speeds + OPTIMISM * deviation
    return [points[index] for index in np.argsort(-hope, kind="stable")]
