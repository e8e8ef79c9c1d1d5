"""The bound of an output that has no tolerance, and how lost precision is told from a mistake.

docs/verdicts.md gives the rules.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import numpy_type
from ridgepoint.measure.checking.compare import Errors, compare, distance, half_ulp
from ridgepoint.measure.checking.sensitivity import Sensitivity
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.operation import USUAL_TOLERANCE
from ridgepoint.spec.reference import Parts, magnitude_of

FP32, BF16 = 2.0**-24, 2.0**-8
FP64 = 2.0**-51  # Four of its roundings, since the reference rounds as coarsely.
# The rounding of an intermediate, for each type of operand. FP32's also covers fast approximations.
WORKING_PRECISION = {
    "fp64": 2.0**-48,
    "fp32": 2.0**-19,
    "fp16": 2.0**-11,
    "bf16": BF16,
    "e4m3": BF16,
    "e5m2": BF16,
}
FP32_ROUNDINGS = 16  # Enough for __expf, and for tensor cores, which truncate their sums.
# The share of its value that an element may always lose, unless it is in FP64.
LEAST_SHARE = FP32_ROUNDINGS * FP32
NARROW_ROUNDINGS = 12  # The worst of many millions of elements, after a few roundings each.
MOST_GROWTH = 256
FLUSHED = 2.0**-110  # What is left of a subnormal intermediate may be zero.
FEWEST_FOR_STATISTICS = 16


def _fit(errors: NDArray[Any], shape: NDArray[Any]) -> tuple[float, float]:
    """The multiple of `shape` that is closest to `errors`, and the share of them that it
    explains."""
    product, norms = np.vdot(errors, shape), (np.vdot(shape, shape), np.vdot(errors, errors))
    return (product / norms[0], product**2 / norms[0] / norms[1]) if all(norms) else (0, 0)


@dataclass(frozen=True)
class DerivedBound:
    """`working` is the precision of the narrowest operand, `start` an in-out operand's initial
    values, and `contributions` gives what each input adds to this output."""

    output: Buffer
    parts: Parts
    sensitivity: Sensitivity
    working: float
    is_edge: bool
    start: NDArray[Any] | None
    contributions: Callable[[], Iterable[NDArray[Any]]]

    @property
    def value(self) -> NDArray[Any]:
        return self.parts[0]

    @property
    def _growth(self) -> float:
        """A sum's error grows as a random walk."""
        return min(math.sqrt(self.sensitivity.terms), MOST_GROWTH)

    @property
    def _sums_in(self) -> float:
        return FP64 if self.output.dtype == "fp64" else FP32

    @cached_property
    def allowed(self) -> NDArray[Any]:
        """What a kernel may lose that works in FP32 (FP64 for such an output), before it rounds."""
        unit = FP32_ROUNDINGS * self._sums_in
        allowed: NDArray[Any] = unit * self._growth * self.sensitivity.scale
        allowed += unit * self.sensitivity.typical + FLUSHED
        if len(self.parts) > 1:
            usual = USUAL_TOLERANCE * self._sums_in / FP32 * magnitude_of(self.parts)
            allowed = np.maximum(allowed, usual)
        return allowed

    @cached_property
    def tight(self) -> NDArray[Any]:
        """What such a kernel may lose in all, if it rounds once."""
        bound: NDArray[Any] = half_ulp(self.value, self.output.dtype) + self.allowed
        return bound

    def loose(self, precision: float) -> NDArray[Any]:
        """What a kernel may lose that rounds its intermediates to this precision."""
        sizes = self.sensitivity.scale + self.sensitivity.typical
        bound: NDArray[Any] = self.tight + NARROW_ROUNDINGS * precision * sizes
        return bound

    def against(self, bound: NDArray[Any], found: NDArray[Any], first_row: int) -> Errors:
        return compare(
            self.output, found, self.value, bound, lambda: magnitude_of(self.parts), first_row
        )

    def _left_untouched(self, found: NDArray[Any], error: NDArray[Any]) -> NDArray[Any] | None:
        """If an update was not made, a bound that shows it. An update can be far smaller than the
        error that is allowed in its result."""
        if self.start is None:
            return None
        rounding = 4 * half_ulp(self.value, self.output.dtype)
        least = rounding + 4 * self._sums_in * self._growth * self.sensitivity.scale
        missed = (found == self.start) & (error > least)
        if missed.mean() > 0.05 or (missed & (error > self.tight)).any():
            return np.where(missed, least, self.tight)
        return None

    def _looks_like_noise(self, signed: NDArray[Any], is_out: NDArray[Any]) -> bool:
        """Rounding touches most elements, and goes both ways."""
        sides = (np.mean(each[is_out] > 0) for each in (signed, signed * np.sign(self.value)))
        is_dense = is_out.sum() >= 0.25 * np.count_nonzero(self.sensitivity.scale)
        return bool(is_dense and all(0.02 < share < 0.98 for share in sides))

    def _follows_an_input(self, signed: NDArray[Any], unit: NDArray[Any]) -> bool:
        """Whether the errors are mostly a multiple of the result, or of one input's part in it."""
        result = np.where(np.isfinite(self.value), self.value, 0) / unit
        parts = (each / unit for each in self.contributions())
        distinct = (part for part in parts if _fit(part, result)[1] < 0.9)
        fits = (_fit(signed / unit, shape) for shape in chain([result], distinct))
        # A constant that was rounded to the working precision gives a small multiple.
        least = min(2 * BF16, NARROW_ROUNDINGS * self.working)
        return any(
            (abs(multiple) > 2 * BF16 and explained > 0.5)
            or (abs(multiple) > least and explained > 0.95)
            for multiple, explained in fits
        )

    @cached_property
    def _unit(self) -> NDArray[Any]:
        """What each element's error is measured in, so that all weigh alike."""
        return np.asarray(
            np.maximum(self.sensitivity.scale, self.sensitivity.typical / 2) + FLUSHED
        )

    @property
    def size_of_terms(self) -> NDArray[Any]:
        """About the sum of the sizes of an element's terms."""
        return np.asarray(self._growth * self.sensitivity.scale)

    def _signed(self, found: NDArray[Any]) -> NDArray[Any]:
        """Each element's distance from the rounded reference, or zero where that is not finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = self.value.astype(numpy_type(self.output.dtype)).astype(np.float64)
            signed = found.astype(np.float64) - rounded
        return np.asarray(np.nan_to_num(signed, posinf=0, neginf=0))

    def is_noise(self, found: NDArray[Any]) -> bool:
        """Whether the errors are small, dense and of both signs, however many roundings they add
        up to. It is laxer than the rule of the first trial, so that a candidate which just met
        that rule does not fail by chance on other values."""
        error, signed = distance(found, self.value, self.output.dtype), self._signed(found)
        if (error > 2 * self.loose(BF16)).any() or not (is_out := error > self.tight).any():
            return False
        is_dense = self._looks_like_noise(signed, is_out)
        return is_dense and not self._follows_an_input(signed, self._unit)

    def wrong_factor(self, found: NDArray[Any], least: float) -> float:
        """By how much, if over `least`, some whole line is a wrong multiple of the result, or of
        one input's part in it. A norm or a softmax with a wrong sum gives that."""
        errors, result = self._signed(found) / self._unit, self.value / self._unit
        parts = (each / self._unit for each in self.contributions())
        weighty = (p for p in parts if np.vdot(p, p) > 0.01 * np.vdot(result, result))
        for shape in chain([result], weighty):
            for axis in np.flatnonzero(np.array(shape.shape) >= FEWEST_FOR_STATISTICS):
                product, norm = (errors * shape).sum(axis), (shape**2).sum(axis)
                squares = (errors**2).sum(axis)
                is_beyond_rounding = squares > BF16**2 * shape.shape[axis]
                is_explained = is_beyond_rounding & (product**2 > 0.9 * norm * squares)
                # The error of a single element is always some multiple of that element.
                is_spread = norm > 4 * (shape**2).max(axis)
                factors = np.where(is_explained & is_spread, product / np.maximum(norm, FLUSHED), 0)
                if abs(worst := max(factors.min(), factors.max(), key=abs)) > least:
                    return float(worst)
        return 0

    def _is_rounding(self, found: NDArray[Any], error: NDArray[Any]) -> bool:
        """Whether errors beyond the tight bound are those of narrower intermediates."""
        if not np.isfinite(error).all() or (error > self.loose(BF16)).any():
            return False
        if error.size < FEWEST_FOR_STATISTICS:
            update = np.inf if self.start is None else np.abs(self.value - self.start.astype(float))
            # So few elements show no pattern. At an edge shape, the configured ones will.
            allowed = self.loose(BF16 / 2 if self.is_edge else self.working / 6)
            return bool((error <= np.minimum(allowed, np.maximum(update, 2 * self.tight))).all())
        unit = self._unit
        # Only the rounding of e4m3 and of subnormals is coarse enough to hide the rest.
        rounding = half_ulp(self.value, self.output.dtype)
        is_coarse = rounding > 2 * BF16 * unit
        squares = (np.where(is_coarse, np.maximum(error - rounding, 0), error) / unit) ** 2
        squares = squares.reshape(-1, squares.shape[-1])
        lines = (squares.mean(axis).max() for axis in (0, 1) if squares.shape[axis] >= 64)
        if squares.mean() > BF16**2 or any(mean > (2 * BF16) ** 2 for mean in lines):
            return False
        signed = self._signed(found)
        is_narrower = (error > self.loose(self.working)).any()
        if is_narrower and not self._looks_like_noise(signed, error > self.tight):
            return False
        return not self._follows_an_input(signed, unit)

    def errors(self, found: NDArray[Any], first_row: int = 0) -> Errors:
        errors = self.against(self.tight, found, first_row)
        if not errors.bad and self.start is None:
            return errors
        error = distance(found, self.value, self.output.dtype)
        if (stricter := self._left_untouched(found, error)) is not None:
            return self.against(stricter, found, first_row).with_cause(", and updates are missing")
        return errors.excused() if errors.bad and self._is_rounding(found, error) else errors
