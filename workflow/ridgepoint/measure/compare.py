"""Compares every element of an output with its reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Errors:
    """Adds up over the chunks of an output. A NaN counts as an infinite error."""

    max_abs_error: float = 0.0
    error_over_bound: float = 0.0
    bad: int = 0
    worst: str = ""

    def __add__(self, other: "Errors") -> "Errors":
        worse = other if other.error_over_bound > self.error_over_bound else self
        largest = max(self.max_abs_error, other.max_abs_error)
        return Errors(largest, worse.error_over_bound, self.bad + other.bad, worse.worst)

    @property
    def reason(self) -> str:
        return f"{self.bad} out of bound; the worst is {self.worst}" if self.bad else ""


def compare(
    name: str, found: NDArray[Any], expected: NDArray[Any], bound: NDArray[Any], first_row: int = 0
) -> Errors:
    with np.errstate(invalid="ignore", divide="ignore"):
        found = found.astype(np.float64)
        error = np.where(found == expected, 0, np.abs(found - expected))
        ratio = np.where(error == 0, 0, error / bound)
    error[np.isnan(error)] = np.inf
    ratio[np.isnan(ratio)] = np.inf
    at = np.unravel_index(np.argmax(ratio), ratio.shape)
    index = ", ".join(str(i) for i in (at[0] + first_row, *at[1:]))
    worst = f"{name}[{index}] = {found[at]:.6g}, expected {expected[at]:.6g} ± {bound[at]:.3g}"
    return Errors(float(error.max()), float(ratio[at]), int(np.count_nonzero(ratio > 1)), worst)
