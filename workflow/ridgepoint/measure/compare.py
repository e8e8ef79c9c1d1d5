"""Compares every element of an output with its reference."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import DTYPES, View
from ridgepoint.measure.bench import Bench
from ridgepoint.plan.buffers import HALF_STEP
from ridgepoint.plan.launch import Argument, Float64, Int64, Pointer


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


@dataclass(frozen=True)
class Comparison:
    """Of some rows of one output, from `first_row` on. `share` is None in an exact check."""

    bench: Bench
    found: View
    first_row: int
    share: float | None

    def on_host(self, value: NDArray[Any], magnitude: NDArray[Any]) -> Errors:
        output = self.found.buffer
        if self.share is None:
            value = value.astype(DTYPES[output.dtype]).astype(np.float64)
            bound = np.zeros_like(value)
        else:
            relative, least = HALF_STEP[output.dtype]
            bound = np.maximum(relative * np.abs(value), least) + self.share * magnitude
        return compare(output.name, self.bench.read(self.found), value, bound, self.first_row)

    def on_device(self, value: View, magnitude: View) -> Errors:
        """Only the row of the worst element comes to the host, to be put into words."""
        output, views = self.found.buffer, {"found": self.found, "value": value, "size": magnitude}
        limits = map(Float64, (*HALF_STEP[output.dtype], self.share or 0))
        arguments: tuple[Argument, ...] = (Int64(output.count), (*limits, self.share is None))
        work = (f"compare_{output.dtype}", views, output.count, 1)
        findings = self.bench.totals(3, *work, *map(Pointer, views), *arguments)
        row = int(findings[1]) % 2**32 // (output.count // output.shape[0])
        found, *expected = (view.rows(range(row, row + 1)) for view in views.values())
        worst = replace(self, found=found, first_row=self.first_row + row)
        errors = worst.on_host(*map(self.bench.read, expected))
        largest = float(findings[:1].view(np.float64)[0])
        return replace(errors, max_abs_error=largest, bad=int(findings[2]))
