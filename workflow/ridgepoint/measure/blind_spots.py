"""Tests a check itself, on results that are plainly wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.measure.compare import distance, half_ulp
from ridgepoint.spec.buffers import Buffer

ZEROS, UNTOUCHED, PER_CENT = "zeros", "an untouched output", "an error of 1% in most elements"


def blind_spots(
    output: Buffer, value: NDArray[Any], bound: NDArray[Any], start: NDArray[Any] | None
) -> set[str]:
    """The wrong results that this bound would pass. `start` holds an in-out operand's initial
    values. Any other output starts as NaN, which never passes."""
    wrong = {ZEROS: np.zeros_like(value), UNTOUCHED: start}
    found = {
        name
        for name, result in wrong.items()
        if result is not None and (distance(result, value, output.dtype) <= bound).all()
    }
    # No check can see a per cent in an element that its type rounds as coarsely.
    shows_it = np.isfinite(value) & (half_ulp(value, output.dtype) < 0.005 * np.abs(value))
    if shows_it.any() and np.mean(bound[shows_it] >= 0.01 * np.abs(value[shows_it])) > 0.5:
        found.add(PER_CENT)
    return found
