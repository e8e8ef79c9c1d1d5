"""Compares every element of an output with its reference."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ridgepoint.device.base import View, numpy_type
from ridgepoint.measure.bench import POISON, Bench
from ridgepoint.spec.arguments import F64, Argument, Int64, Pointer, Struct
from ridgepoint.spec.buffers import HALF_ULP, OVERFLOW, RANGES, SATURATED, Buffer
from ridgepoint.spec.fields import MOST_TOLERANCE

COMPARED_ON_DEVICE = ("e4m3", "bf16", "fp16", "fp32")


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
    least_tolerance: float = 0.0  # The least stated tolerance under which none would be.
    is_less_precise: bool = False  # Some are out of bound, but only by rounding.

    def __add__(self, other: "Errors") -> "Errors":
        worse = other if other.error_over_bound > self.error_over_bound else self
        return Errors(
            max(self.max_abs_error, other.max_abs_error),
            worse.error_over_bound,
            self.bad + other.bad,
            worse.worst,
            _covering(self.rows, other.rows),
            _covering(self.columns, other.columns),
            max(self.least_tolerance, other.least_tolerance),
            self.is_less_precise or other.is_less_precise,
        )

    def excused(self) -> "Errors":
        """These errors as those of a candidate that is right, but less precise."""
        return replace(self, bad=0, rows=range(0), columns=range(0), is_less_precise=self.bad > 0)

    def with_cause(self, cause: str) -> "Errors":
        return replace(self, worst=self.worst + cause)

    @property
    def advice(self) -> str:
        """The tolerance that would pass, doubled so that it also holds for other values."""
        if not math.isfinite(self.least_tolerance):
            return "no tolerance would pass"
        if self.least_tolerance > MOST_TOLERANCE:
            return f"it would take a tolerance of {self.least_tolerance:.2g}"
        return f"a tolerance of {min(2 * self.least_tolerance, MOST_TOLERANCE):.1e} would pass"

    def reason(self, shape: tuple[int, ...]) -> str:
        said = f"{self.bad} out of bound; the worst is {self.worst}; {self.advice}"
        if self.bad < 2:
            return said if self.bad else ""
        columns = _in_words(self.columns, math.prod(shape[1:]), "column")
        rows = _in_words(self.rows, shape[0], "row" if len(shape) > 1 else "element")
        where = " of ".join(filter(None, (columns, rows))) or "the whole output"
        fill = "fill" if self.bad == len(self.rows) * len(self.columns) else "are spread over"
        return f"{said}; they {fill} {where}"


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


def _numbers(found: NDArray[Any]) -> NDArray[Any]:
    """A bool is compared as its byte, which must be 0 or 1."""
    return found.view(np.uint8) if found.dtype == np.bool_ else found


def _shown(value: Any, dtype: str, digits: int) -> str:
    return str(int(value)) if dtype in RANGES else f"{float(value):.{digits}g}"


def half_ulp(value: NDArray[Any], dtype: str) -> NDArray[Any]:
    relative, least = HALF_ULP[dtype]
    rounding: NDArray[Any] = np.maximum(relative * np.abs(value), least)
    return rounding


def distance(found: NDArray[Any], expected: NDArray[Any], dtype: str) -> NDArray[Any]:
    """How far each element is from its reference. An infinity, or FP8's largest value, stands for
    any value that overflows to it. A NaN is infinitely far."""
    if dtype in RANGES:  # Near 2**63, FP64 cannot tell neighbours apart.
        found = _numbers(found)
        gap = np.abs(found.astype(np.float64) - expected)
        return np.where(found == expected, 0, np.maximum(gap, 1))
    with np.errstate(invalid="ignore"):
        found = found.astype(np.float64)
        error: NDArray[Any] = np.where(found == expected, 0, np.abs(found - expected))
        is_at_limit = np.abs(found) >= SATURATED.get(dtype, np.inf)
        if is_at_limit.any():
            shortfall = np.maximum(OVERFLOW[dtype] - np.sign(found) * expected, 0)
            error = np.where(is_at_limit, np.minimum(error, shortfall), error)
    error[np.isnan(error)] = np.inf
    return error


def compare(
    output: Buffer,
    found: NDArray[Any],
    expected: NDArray[Any],
    bound: NDArray[Any],
    magnitude: Callable[[], NDArray[Any]] | None,
    first_row: int = 0,
) -> Errors:
    """`magnitude` gives what a stated tolerance is a share of. An exact trial has none."""
    error = distance(found, expected, output.dtype)
    with np.errstate(all="ignore"):
        ratio = np.nan_to_num(np.where(error == 0, 0, error / bound), nan=np.inf, posinf=np.inf)
        least_tolerance = 0.0 if ratio.max() <= 1 else math.inf
        if least_tolerance and magnitude:
            excess = error - half_ulp(expected, output.dtype)
            shares = np.where((error == 0) | (excess <= 0), 0, excess / magnitude())
            least_tolerance = float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max())
    at = np.unravel_index(np.argmax(ratio), ratio.shape)
    index = ", ".join(str(i) for i in (at[0] + first_row, *at[1:]))
    digits = {"fp32": 8, "fp64": 17}.get(output.dtype, 6)
    shown = _shown(_numbers(found)[at], output.dtype, digits)
    if set(_numbers(found)[at].tobytes()) == {POISON}:
        shown += " (unwritten, or computed from unwritten memory)"
    wanted = _shown(expected[at], output.dtype, max(digits, 8))
    worst = f"{output.name}[{index}] = {shown}, expected {wanted} ± {bound[at]:.3g}"
    bad = (ratio > 1).reshape(len(ratio), -1)
    extents = _extent(bad.any(1), first_row), _extent(bad.any(0))
    largest = float(error.max()), float(ratio[at])
    return Errors(*largest, int(bad.sum()), worst, *extents, least_tolerance)


class Bound(Struct):
    relative: F64
    least: F64
    share: F64
    overflow: F64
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
        ("least_tolerance", ctypes.c_double),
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
        output, found = self.found.buffer, self.bench.read(self.found)
        if output.dtype in RANGES and not self.share:
            return compare(output, found, value, np.zeros(value.shape), None, self.first_row)
        if self.share is None:
            value = value.astype(numpy_type(output.dtype)).astype(np.float64)
            return compare(output, found, value, np.zeros_like(value), None, self.first_row)
        bound = half_ulp(value, output.dtype) + self.share * np.abs(magnitude)
        return compare(output, found, value, bound, lambda: magnitude, self.first_row)

    def on_device(self, value: View, magnitude: View) -> Errors:
        """Compares on the device. If some elements are out of bound, the row with the worst is
        downloaded, to describe it."""
        if self.found.buffer.dtype not in COMPARED_ON_DEVICE:
            return self.on_host(self.bench.read(value), self.bench.read(magnitude))
        output, views = self.found.buffer, {"found": self.found, "value": value, "size": magnitude}
        relative, least = HALF_ULP[output.dtype]
        bound = Bound(
            relative=relative,
            least=least,
            share=self.share or 0,
            overflow=OVERFLOW[output.dtype],
            exact=self.share is None,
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
        if not findings.bad:
            return Errors(findings.largest_error, findings.worst_ratio)
        row = findings.worst_index // width
        found, *expected = (view.rows(range(row, row + 1)) for view in views.values())
        one_row = replace(self, found=found, first_row=self.first_row + row)
        errors = one_row.on_host(*map(self.bench.read, expected))
        errors = replace(errors, max_abs_error=findings.largest_error, bad=findings.bad)
        if self.share is not None:
            errors = replace(errors, least_tolerance=findings.least_tolerance)
        rows = range(self.first_row + ~findings.inverted_top, self.first_row + findings.bottom + 1)
        return replace(
            errors, rows=rows, columns=range(~findings.inverted_left, findings.right + 1)
        )
