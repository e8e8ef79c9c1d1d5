"""Compares every element of an output with its reference."""

import ctypes
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ridgepoint.device.base import View, numpy_type
from ridgepoint.measure.bench import POISON, Bench
from ridgepoint.spec.arguments import F64, Argument, Int64, Pointer, Struct
from ridgepoint.spec.buffers import HALF_ULP


@dataclass(frozen=True)
class Errors:
    """The errors in one output. Those of its chunks can be added. A NaN counts as an infinite
    error.

    The elements that are out of bound lie within `rows` and `columns`. A row spans all dimensions
    but the first.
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
    """Describes a range of rows or columns, or returns an empty string if it is all of them."""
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
    shown = f"{found[at]:.6g}" + (
        " (unwritten, or computed from unwritten memory)" if is_poison else ""
    )
    worst = f"{name}[{index}] = {shown}, expected {expected[at]:.6g} ± {bound[at]:.3g}"
    bad = (ratio > 1).reshape(len(ratio), -1)
    extents = _extent(bad.any(1), first_row), _extent(bad.any(0))
    return Errors(float(error.max()), float(ratio[at]), int(bad.sum()), worst, *extents)


class Bound(Struct):
    relative: F64
    least: F64
    share: F64
    exact: int


class _Findings(ctypes.Structure):
    """Mirrors Findings in harness/compare.cuh, which keeps the first row and column inverted."""

    _fields_ = (
        ("largest_error", ctypes.c_double),
        ("worst_index", ctypes.c_uint32),
        ("worst_ratio", ctypes.c_float),
        ("bad", ctypes.c_int64),
        ("inverted_top", ctypes.c_int64),
        ("bottom", ctypes.c_int64),
        ("inverted_left", ctypes.c_int64),
        ("right", ctypes.c_int64),
    )


@dataclass(frozen=True)
class Comparison:
    """Compares some rows of one output, from `first_row` on. `share` is the tolerance, or None
    in an exact trial."""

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
            relative, least = HALF_ULP[output.dtype]
            bound = np.maximum(relative * np.abs(value), least) + self.share * magnitude
        return compare(output.name, self.bench.read(self.found), value, bound, self.first_row)

    def on_device(self, value: View, magnitude: View) -> Errors:
        """Compares on the device. Only the row with the worst element is downloaded, to describe
        it."""
        output, views = self.found.buffer, {"found": self.found, "value": value, "size": magnitude}
        relative, least = HALF_ULP[output.dtype]
        bound = Bound(
            relative=relative, least=least, share=self.share or 0, exact=self.share is None
        )
        width = output.count // output.shape[0]
        arguments: tuple[Argument, ...] = (
            Int64(output.count),
            Int64(width),
            bound,
        )
        work = (f"compare_{output.dtype}", views, output.count, 1)
        words = self.bench.totals(
            ctypes.sizeof(_Findings) // 8, *work, *map(Pointer, views), *arguments
        )
        findings = _Findings.from_buffer_copy(words.tobytes())
        row = findings.worst_index // width
        found, *expected = (view.rows(range(row, row + 1)) for view in views.values())
        of_row = replace(self, found=found, first_row=self.first_row + row)
        errors = of_row.on_host(*map(self.bench.read, expected))
        errors = replace(errors, max_abs_error=findings.largest_error, bad=findings.bad)
        if not findings.bad:
            return errors
        rows = range(self.first_row + ~findings.inverted_top, self.first_row + findings.bottom + 1)
        return replace(
            errors, rows=rows, columns=range(~findings.inverted_left, findings.right + 1)
        )
