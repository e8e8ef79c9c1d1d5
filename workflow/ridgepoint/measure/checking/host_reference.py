"""An operation's reference as NumPy computes it, for some rows of one draw of the operands."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.errors import Unsupported, UserError
from ridgepoint.measure.checking.derived import WORKING_PRECISION, DerivedBound
from ridgepoint.measure.checking.kept_arrays import NOTHING_KEPT, KeptArrays, Named
from ridgepoint.measure.checking.sensitivity import Probe, Sensitivity, Values
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.reference import Change, Expected, Parts, magnitude_of

TIMES_PYTORCHS_ERROR = 8


def real_inputs(operation: Operation, inputs: Arrays) -> Arrays:
    """The inputs that hold real numbers. Whole numbers from an `inputs` function are masks or
    indices, whatever their type."""
    floats = {name: array for name, array in inputs.items() if array.dtype.kind not in "biu"}
    if not operation.inputs:
        return floats

    def has_fractions(array: NDArray[Any]) -> bool:
        return bool((np.round(array.astype(np.float32)) != array).any())

    # The first elements usually tell, which saves a pass over a large array.
    return {n: a for n, a in floats.items() if has_fractions(a.flat[:64]) or has_fractions(a)}


def _flat(by_output: Mapping[str, Parts]) -> Named:
    return {
        f"{i} {name}": a
        for name, output_arrays in by_output.items()
        for i, a in enumerate(output_arrays)
    }


def _by_output(arrays: Named) -> dict[str, Parts]:
    found = defaultdict[str, Parts](tuple)
    for name, array in arrays.items():
        found[name.partition(" ")[2]] += (array,)
    return dict(found)


class HostReference:
    """With `may_be_undefined`, an element that is not finite becomes zero, and is marked in
    `undefined`. `kept` must be keyed by the operation, the case and the inputs."""

    def __init__(
        self,
        operation: Operation,
        case: Case,
        inputs: Arrays,
        rows: range,
        may_be_undefined: bool,
        kept: KeptArrays = NOTHING_KEPT,
    ) -> None:
        self._operation, self._case, self._inputs, self._rows = operation, case, inputs, rows
        self._magnitudes: dict[str, NDArray[Any]] = {}
        self._kept = kept.of(rows.start, rows.stop, may_be_undefined)
        compute = operation.results if may_be_undefined else operation.valid_results
        with np.errstate(all="ignore"):
            found = self._kept.of("parts").or_else(lambda: _flat(compute(case, inputs, rows)))
        self._parts = _by_output(found)
        self.undefined: dict[str, NDArray[np.bool_]] = {}
        for name, (value, *rest) in self._parts.items() if may_be_undefined else ():
            self.undefined[name] = ~np.isfinite(value)
            self._parts[name] = (np.where(self.undefined[name], 0, value), *rest)

    def value(self, name: str) -> NDArray[Any]:
        return self._parts[name][0]

    def stated(self, name: str) -> Parts:
        """An output's value, and the magnitude that a stated tolerance is a share of."""
        if name not in self._magnitudes:
            self._magnitudes[name] = magnitude_of(self._parts[name])
        return self._parts[name][0], self._magnitudes[name]

    @property
    def fits_its_integers(self) -> bool:
        with suppress(UserError):
            self._operation.require_valid(self._case, self._parts)
            return True
        return False

    @cached_property
    def _in_working_precision(self) -> Expected:
        with suppress(UserError, Unsupported):  # It may not run in the operands' types.
            return self._operation.narrow_results(self._case, self._inputs, self._rows)
        return {}

    def allowed_to_pytorch(self, name: str) -> NDArray[Any] | None:
        """Several times what a reference in PyTorch loses in the operands' own types. Nudging the
        inputs does not show the rounding of an intermediate that is then cancelled."""
        if name not in self._in_working_precision:
            return None
        with np.errstate(all="ignore"):
            error = np.abs(self._in_working_precision[name][0] - self.value(name))
            is_finite = np.isfinite(error) & ~self.undefined[name]
            row_rms = np.sqrt(np.mean(np.where(is_finite, error, 0) ** 2, -1, keepdims=True))
        return np.where(is_finite, TIMES_PYTORCHS_ERROR * np.maximum(error, row_rms), np.inf)

    def _values(self, change: Change) -> Values:
        results = self._operation.results(self._case, self._inputs, self._rows, change)
        return {name: parts[0] for name, parts in results.items()}

    @cached_property
    def derived(self) -> dict[str, DerivedBound]:
        values = {name: parts[0].astype(float, copy=False) for name, parts in self._parts.items()}
        probe = cache(
            lambda: Probe(self._values, real_inputs(self._operation, self._inputs), values)
        )
        contributions = cache(lambda: list(probe().contributions()))

        def sensitivities() -> Named:
            found = probe().sensitivities().items()
            return _flat(
                {n: (s.scale, np.asarray(s.typical), np.array(s.terms, float)) for n, s in found}
            )

        buffers = {buffer.name: buffer for buffer in self._operation.buffers(self._case)}
        working = max(WORKING_PRECISION.get(buffer.dtype, 0) for buffer in buffers.values())

        is_edge = self._operation.is_edge(self._case)

        def bound(name: str, sensitivity: Sensitivity) -> DerivedBound:
            start = self._inputs[name] if buffers[name].is_updated else None
            if start is not None and start.shape != values[name].shape:
                start = start[self._rows.start : self._rows.stop]
            parts = self._parts[name]
            return DerivedBound(
                buffers[name],
                parts,
                sensitivity,
                working,
                is_edge,
                start,
                lambda: (each[name] for each in contributions()),
            )

        found = _by_output(self._kept.of("sensitivities").or_else(sensitivities))
        return {
            name: bound(name, Sensitivity(scale, typical, float(terms)))
            for name, (scale, typical, terms) in found.items()
        }
