"""Compares every element of an output with its reference."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ridgepoint.device.base import View, numpy_type
from ridgepoint.measure.bench import POISON, Bench
from ridgepoint.plan.buffers import HALF_STEP
from ridgepoint.plan.launch import Argument, Float64, Int64, Pointer


@dataclass(frozen=True)
class Errors:
    """Of one output. It adds up over chunks, and a NaN counts as an infinite error.

    The bad elements lie within `rows` and `columns`, where a row is all but the first dimension.
    """

    max_abs_error: float = 0.0
    error_over_bound: float = 0.0
    bad: int = 0
    worst: str = ""
    rows: range = range(0)
    columns: range = range(0)

    def __add__(self, other: "Errors") -> "Errors":
        worse = other if other.error_over_bound > self.error_over_bound else self
        return Errors(
            max(self.max_abs_error, other.max_abs_error),
            worse.error_over_bound,
            self.bad + other.bad,
            worse.worst,
            _covering(self.rows, other.rows),
            _covering(self.columns, other.columns),
        )

    def reason(self, shape: tuple[int, ...]) -> str:
        if self.bad < 2:
            return f"1 out of bound; the worst is {self.worst}" if self.bad else ""
        columns = _in_words(self.columns, math.prod(shape[1:]), "column")
        rows = _in_words(self.rows, shape[0], "row" if len(shape) > 1 else "element")
        where = " of ".join(filter(None, (columns, rows))) or "the whole output"
        fill = "fill" if self.bad == len(self.rows) * len(self.columns) else "are spread over"
        return f"{self.bad} out of bound; the worst is {self.worst}; they {fill} {where}"


def _covering(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop)) if a and b else a or b


def _in_words(part: range, size: int, noun: str) -> str:
    """Empty, if it is all of them."""
    if len(part) == size:
        return ""
    if len(part) == 1:
        return f"{noun} {part.start}"
    if part.start == 0 or part.stop == size:
        return f"the {'last' if part.start else 'first'} {len(part)} {noun}s"
    return f"{noun}s {part.start} to {part.stop - 1}"


def _extent(flags: ArrayLike, offset: int = 0) -> range:
    places = np.flatnonzero(flags) + offset
    return range(places[0], places[-1] + 1) if len(places) else range(0)


def compare(
    name: str, found: NDArray[Any], expected: NDArray[Any], bound: NDArray[Any], first_row: int = 0
) -> Errors:
    stored = found
    with np.errstate(invalid="ignore", divide="ignore"):
        found = found.astype(np.float64)
        error = np.where(found == expected, 0, np.abs(found - expected))
        ratio = np.where(error == 0, 0, error / bound)
    error[np.isnan(error)] = np.inf
    ratio[np.isnan(ratio)] = np.inf
    at = np.unravel_index(np.argmax(ratio), ratio.shape)
    index = ", ".join(str(i) for i in (at[0] + first_row, *at[1:]))
    is_poison = set(stored[at].tobytes()) == {POISON}
    shown = f"{found[at]:.6g}" + " (unwritten, or made from what was)" * is_poison
    worst = f"{name}[{index}] = {shown}, expected {expected[at]:.6g} ± {bound[at]:.3g}"
    bad = (ratio > 1).reshape(len(ratio), -1)
    extents = _extent(bad.any(1), first_row), _extent(bad.any(0))
    return Errors(float(error.max()), float(ratio[at]), int(bad.sum()), worst, *extents)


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
            value = value.astype(numpy_type(output.dtype)).astype(np.float64)
            bound = np.zeros_like(value)
        else:
            relative, least = HALF_STEP[output.dtype]
            bound = np.maximum(relative * np.abs(value), least) + self.share * magnitude
        return compare(output.name, self.bench.read(self.found), value, bound, self.first_row)

    def on_device(self, value: View, magnitude: View) -> Errors:
        """Only the row of the worst element comes to the host, to be put into words."""
        output, views = self.found.buffer, {"found": self.found, "value": value, "size": magnitude}
        limits = map(Float64, (*HALF_STEP[output.dtype], self.share or 0))
        width = output.count // output.shape[0]
        arguments: tuple[Argument, ...] = (
            Int64(output.count),
            Int64(width),
            (*limits, self.share is None),
        )
        work = (f"compare_{output.dtype}", views, output.count, 1)
        findings = self.bench.totals(7, *work, *map(Pointer, views), *arguments)
        _, worst, bad, top, bottom, left, right = map(int, findings.view(np.int64))
        row = worst % 2**32 // width
        found, *expected = (view.rows(range(row, row + 1)) for view in views.values())
        of_row = replace(self, found=found, first_row=self.first_row + row)
        errors = of_row.on_host(*map(self.bench.read, expected))
        errors = replace(errors, max_abs_error=float(findings.view(np.float64)[0]), bad=bad)
        rows = range(self.first_row + ~top, self.first_row + bottom + 1)
        return replace(errors, rows=rows, columns=range(~left, right + 1)) if bad else errors
