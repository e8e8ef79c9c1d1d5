"""The trials that a check makes for a user's operation, from the values that it declares.

docs/verdicts.md lists them. Each change depends only on an element's value, except in the extreme
and spiked rows, so a matrix that was symmetric, triangular or sorted stays so.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import numpy_type
from ridgepoint.measure.checking.host_reference import real_inputs
from ridgepoint.spec.buffers import OVERFLOW, RANGES, Buffer, Law, Role
from ridgepoint.spec.case import Arrays
from ridgepoint.spec.launch import ceil_div
from ridgepoint.spec.operation import Operation

LARGE, TINY, FAR = 100, 1e-4, 10_000
# This share of an input's elements is raised to at least so many times the input's RMS.
OUTLIER_SHARE, OUTLIER_SIZE = 0.01, 12
SPIKES_IN_A_LINE, SHORTEST_SPIKED_LINE = 16, 32
SAMPLE = 1 << 16  # The elements from which a median or a quantile is taken.

Floats = NDArray[np.float32]


class Rule(Enum):
    """Which errors fail a made trial, and what follows. made_rules.py has the bounds."""

    ORDINARY = auto()  # Any but those of rounding. The candidate is wrong.
    OUTLIERS = auto()  # Gross ones. The candidate is wrong, or flagged if they are not finite.
    SPIKES = auto()  # A wrong factor in a whole line. The candidate is wrong.
    STRESS = auto()  # Gross ones. The candidate is flagged.


@dataclass(frozen=True)
class MadeTrial:
    """`name` says what its values are. `inputs` has all of them, in their operands' types."""

    name: str
    inputs: Arrays
    rule: Rule
    changes_constants: bool = False


def _sample(values: NDArray[Any]) -> Floats:
    """Some of the finite values that are not zero."""
    sample: Floats = values.reshape(-1)[:: values.size // SAMPLE | 1].astype(np.float32)
    return np.extract(np.isfinite(sample) & (sample != 0), sample)


def _rms(values: NDArray[Any]) -> float:
    sample = _sample(values).astype(np.float64)
    return math.sqrt(np.mean(sample**2)) if sample.size else 0


def _has_both_signs(values: NDArray[Any]) -> bool:
    sample = _sample(values)
    return bool((sample < 0).any() and (sample > 0).any())


def _is_uniform(values: NDArray[Any]) -> bool:
    return bool((_sample(values) == values.flat[0]).all() and (values == values.flat[0]).all())


def _is_normalised(values: NDArray[Any]) -> bool:
    """A kernel may rely on rows that are probabilities or unit vectors."""
    rows = values.reshape(-1, values.shape[-1])[:8].astype(np.float32)
    with np.errstate(all="ignore"):
        return any(np.allclose((rows**power).sum(1), 1, atol=0.02) for power in (1, 2))


def _centred(values: Floats) -> Floats:
    """Spreads values of one sign over both, as far as their largest size. Zeros stay."""
    sample = _sample(values)
    middle = np.median(sample)
    stretch = np.abs(sample).max() / np.abs(sample - middle).max()
    return np.where(values == 0, values, (values - middle) * stretch)


def _with_outliers(values: Floats) -> Floats:
    low, high = np.quantile(_sample(values), [OUTLIER_SHARE / 2, 1 - OUTLIER_SHARE / 2])
    factor = np.float32(max(1, OUTLIER_SIZE * _rms(values) / max(-low, high)))
    return np.where((values <= low) | (values >= high), values * factor, values)


def _extreme(values: Floats) -> Floats:
    """Rows in turn far below zero, masked with -inf, zero, and far above zero."""
    rows = values.reshape(-1, values.shape[-1]).copy()
    rows[0::4] -= FAR
    rows[1::4, : rows.shape[1] // 2] = -np.inf
    rows[2::4] = 0
    rows[3::4] += FAR
    return rows.reshape(values.shape)


def _spikes_in_a_line(length: int) -> int:
    return min(SPIKES_IN_A_LINE, length // 8)


def _spiked(values: Floats, axis: int, number: int) -> Floats:
    """In each line along the axis, a few equal spikes outweigh the rest, in a sum of squares and in
    one of exponentials alike. So a term that is dropped or doubled shows. Successive `number`s move
    the spikes from both ends of the lines towards their middle."""
    length, size = values.shape[axis], _rms(values) or 1
    height, count = max(size, 1) * math.log(length), _spikes_in_a_line(length)
    moved = np.moveaxis(values, axis, -1)
    lines = moved.reshape(-1, length) * np.float32(height / size / math.sqrt(length))
    turns = (number * len(lines) * count + np.arange(len(lines) * count)) % length
    places = np.where(turns % 2, turns // 2, length - 1 - turns // 2)
    np.put_along_axis(lines, places.reshape(-1, count), height, 1)
    return np.moveaxis(lines.reshape(moved.shape), -1, axis)


class TrialMaker:
    """Derives trials from one draw of an operation's `inputs`. Each trial changes the values of
    some operands, and copies the rest."""

    def __init__(self, operation: Operation, inputs: Arrays, buffers: Sequence[Buffer]) -> None:
        self._operation, self._inputs = operation, inputs
        self._floats = [b for b in buffers if b.name in inputs and b.dtype not in RANGES]
        real = real_inputs(operation, inputs)
        self._real = [buffer for buffer in self._floats if buffer.name in real]
        self._data = [b for b in self._real if b.role is not Role.CONSTANT] or self._real

    def _changed(self, change: Callable[[Floats], Floats], buffers: Sequence[Buffer]) -> Arrays:
        arrays = dict(self._inputs)
        for buffer in buffers:
            values = change(self._inputs[buffer.name].astype(np.float32))
            most = 0.8 * min(OVERFLOW[buffer.dtype], OVERFLOW["fp32"])
            keeps = np.isinf(values) & (buffer.dtype != "e4m3")  # e4m3 has no infinities.
            values = np.where(keeps, values, values.clip(-most, most))
            arrays[buffer.name] = values.astype(numpy_type(buffer.dtype))
        return arrays

    def _trial(
        self, name: str, rule: Rule, change: Callable[[Floats], Floats], buffers: Sequence[Buffer]
    ) -> MadeTrial:
        """`name` has a place for the names of the buffers."""
        names = ", ".join(buffer.name for buffer in buffers)
        changes_constants = any(buffer.role is Role.CONSTANT for buffer in buffers)
        return MadeTrial(
            name.format(names), self._changed(change, buffers), rule, changes_constants
        )

    def _one_signed(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        return [b for b in buffers if not _has_both_signs(self._inputs[b.name])]

    def _stressed(self) -> list[Buffer]:
        """Weights, and inputs of one sign such as scales, stay as they are if there are others."""
        return [b for b in self._data if (self._inputs[b.name] < 0).any()] or self._data

    def to_centre(self, small: bool) -> list[Buffer]:
        """The inputs of one sign that are as large as any, or else the `small` ones, which may be
        scales."""
        most = max((buffer.count for buffer in self._data), default=0)
        chosen = self._one_signed([b for b in self._data if (b.count < most) == small])
        varying = (b for b in chosen if len(np.unique(_sample(self._inputs[b.name]))) > 1)
        return [buffer for buffer in varying if not _is_normalised(self._inputs[buffer.name])]

    def both_signs(self, rule: Rule, buffers: Sequence[Buffer]) -> MadeTrial:
        return self._trial("values of both signs ({} centred on zero)", rule, _centred, buffers)

    def to_vary(self) -> list[Buffer]:
        """The operands that hold one value all over, as a new norm's weight and bias do."""
        uniform = (b for b in self._floats if _is_uniform(self._inputs[b.name]))
        given = (b for b in uniform if b.count > 1 or self._operation.inputs)
        return [b for b in given if b in self._real or self._may_be_varied(b)]

    def _may_be_varied(self, buffer: Buffer) -> bool:
        """Whole numbers from an `inputs` function may be lengths or indices."""
        is_flag = buffer.count > 1 and self._inputs[buffer.name].flat[0] in (0, 1)
        return buffer.role is Role.CONSTANT or is_flag

    def varied(self, buffers: Sequence[Buffer]) -> MadeTrial:
        """A value keeps its sign and shrinks, and so stays in any range that starts at zero. An
        input of whole numbers may be a mask, and so gets only zeros and ones."""
        rng, arrays = np.random.default_rng(0), dict(self._inputs)

        def as_numbers(values: Floats) -> Floats:
            shares = rng.uniform(0.25, 0.9, values.shape).astype(np.float32)
            return np.where(values == 0, shares, values * shares)

        def as_a_mask(values: Floats) -> Floats:
            flips = np.arange(values.size).reshape(values.shape) % values.shape[-1] % 3 == 1
            return np.where(flips, 1 - values, values)

        for buffer in buffers:
            is_real = buffer in self._real or buffer.role is Role.CONSTANT
            change = as_numbers if is_real else as_a_mask
            arrays[buffer.name] = self._changed(change, [buffer])[buffer.name]
        name = f"varied values in {', '.join(buffer.name for buffer in buffers)}"
        return MadeTrial(name, arrays, Rule.ORDINARY, changes_constants=True)

    def outliers(self) -> Iterator[MadeTrial]:
        """An input that is declared `uniform` has limits, beyond which a kernel need not work."""
        chosen = [b for b in self._data if _has_both_signs(self._inputs[b.name])]
        chosen = [b for b in chosen if not _is_normalised(self._inputs[b.name])]
        if chosen:
            first = max(chosen, key=lambda buffer: buffer.count)
            is_bounded = first.values and first.values.law is Law.UNIFORM
            rule = Rule.STRESS if is_bounded else Rule.OUTLIERS
            name = f"outliers (1% of {{}} at {OUTLIER_SIZE} times its usual size)"
            yield self._trial(name, rule, _with_outliers, [first])

    def spikes(self, are_all_wanted: bool) -> Iterator[MadeTrial]:
        """The first trial for each long axis of the largest input; or the further ones, which
        bring a spike to every place along it."""
        for first in sorted(self._data, key=lambda buffer: -buffer.count)[:1]:
            for axis, length in reversed(list(enumerate(first.shape))):
                if length < SHORTEST_SPIKED_LINE or _is_normalised(self._inputs[first.name]):
                    continue
                needed = ceil_div(length, first.count // length * _spikes_in_a_line(length))
                for number in range(1, needed) if are_all_wanted else [0]:
                    name = f"a few large values along axis {axis} of {{}}, set {number + 1}"
                    change = partial(_spiked, axis=axis, number=number)
                    yield self._trial(name, Rule.SPIKES, change, [first])

    def stress(self) -> Iterator[MadeTrial]:
        if not (chosen := self._stressed()):
            return
        for size, factor in (("large", LARGE), ("tiny", TINY)):
            name = f"{size} values ({{}} times {factor:g})"
            yield self._trial(name, Rule.STRESS, partial(np.multiply, factor), chosen)
        name = f"extreme values (rows of {{}} near -{FAR}, half -inf, zero and near {FAR} in turn)"
        yield self._trial(name, Rule.STRESS, _extreme, [max(chosen, key=lambda b: b.count)])
        if others := self._one_signed([b for b in self._real if b not in chosen]):
            name = f"tiny values ({{}} times {TINY:g})"
            yield self._trial(name, Rule.STRESS, partial(np.multiply, TINY), others)
