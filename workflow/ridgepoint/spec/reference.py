"""Runs an operation's reference, and checks the form of what it returns."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ridgepoint.spec.buffers import RANGES, Buffer
from ridgepoint.spec.by_name import argument_names, call_by_name, names_of
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.spec.operand import as_array, require_whole_numbers

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HUGE = 1e6  # Times the smallest elements, and times one.
REFERENCE_PARTS = ("value", "magnitude")
Parts = tuple[
    "NDArray[Any]", ...
]  # An output's value, and its magnitude if the reference gives it.
Expected = dict[str, Parts]
Change = Callable[[str, "NDArray[Any]"], "NDArray[Any]"]


@dataclass(frozen=True)
class DeviceReference:
    """The reference as a kernel, or as a program of several with its scratch. For the given rows it
    fills two FP64 buffers for each output, `<output>_value` and `<output>_magnitude`. An in-out
    operand holds its initial values."""

    source: str
    launch: Callable[[Case, range], Launch | Program]


def shape_of_rows(output: Buffer, outputs: Sequence[Buffer], rows: range) -> tuple[int, ...]:
    """All rows of the first output stand for the whole of each, whatever its height."""
    is_whole = len(rows) == outputs[0].shape[0]
    return output.shape if is_whole else (len(rows), *output.shape[1:])


def _as_parts(result: Any, shape: tuple[int, ...], output: Buffer) -> Parts:
    """An i64 output stays in integers, since FP64 cannot hold them all."""
    import numpy as np

    parts = [as_array(part) for part in (result if isinstance(result, tuple) else [result])]
    is_scalar = math.prod(shape) == 1 and all(part.size == 1 for part in parts)
    if len(parts) > 2 or not (is_scalar or all(part.shape == shape for part in parts)):
        said = f"the reference gives {output.name} as {parts[0].shape}; its shape is {shape}"
        raise ValueError(said)
    keeps = output.dtype == "i64" and parts[0].dtype.kind in "iu"
    return tuple(np.asarray(p, np.int64 if keeps else np.float64).reshape(shape) for p in parts)


def require_numbers(output: Buffer, parts: Parts) -> None:
    import numpy as np

    name = output.name
    if np.isnan(parts[0]).any() or (
        len(parts) > 1 and not (np.isfinite(parts[1]) | np.isinf(parts[0])).all()
    ):
        raise ValueError(f"the reference gives NaN in {name}, or a magnitude that is not finite")
    if output.dtype in RANGES:
        require_whole_numbers(f"the reference gives values of {name}", parts[0], output.dtype)


def magnitude_of(parts: Parts) -> "NDArray[Any]":
    """What a stated tolerance is a share of. Unless the reference gives it, that is an element's
    size plus the mean size in its row, without the huge values that fill masked elements."""
    import numpy as np

    size: NDArray[Any] = np.abs(parts[-1]).astype(np.float64, copy=False)
    if len(parts) == 1:
        size = np.nan_to_num(size, posinf=0)
        sample = size.reshape(-1)[:: size.size // 4096 | 1]
        small = np.quantile(sample[sample > 0], 0.01) if sample.any() else 0
        ordinary = np.where(size < _HUGE * max(1, small), size, 0)
        size += ordinary.mean(tuple(range(1, size.ndim)) or None, keepdims=True)
    return size


def run_reference(
    reference: Callable[..., Any],
    by_rows: Collection[str],
    outputs: Sequence[Buffer],
    case: Case,
    inputs: Arrays,
    rows: range,
    change: Change | None = None,
) -> Expected:
    """These rows of each output in FP64. `change` is first applied to each floating-point input.

    The function computes only these rows if it has `by_rows` inputs, or asks for `rows` itself.
    Otherwise it computes everything, and the rows are cut from that.
    """
    names, cut = argument_names(reference), slice(rows.start, rows.stop)

    def prepared(name: str, array: "NDArray[Any]") -> "NDArray[Any]":
        if (
            array.dtype.kind in "biu"
        ):  # Arithmetic on narrow or unsigned integers would wrap around.
            is_safe = array.dtype.name in ("bool", "int32")
            return array.copy() if is_safe else array.astype("int64")
        return change(name, array.astype("float64")) if change else array.astype("float64")

    offered = {"inputs": inputs, "rows": rows} | names_of(case)
    if change and "inputs" in names:
        offered["inputs"] = {name: prepared(name, array) for name, array in inputs.items()}
    for name in sorted(inputs.keys() & names):  # `change` may draw random numbers.
        offered[name] = prepared(name, inputs[name][cut] if name in by_rows else inputs[name])
    gives_rows = bool(by_rows) or ("rows" in names and offered["rows"] is rows)

    results = call_by_name(reference, offered)
    results = results if isinstance(results, Mapping) else {outputs[0].name: results}
    if results.keys() != {output.name for output in outputs}:
        raise ValueError(f"the reference must give {', '.join(o.name for o in outputs)}")
    expected = {}
    for output in outputs:
        shape = shape_of_rows(output, outputs, rows) if gives_rows else output.shape
        parts = _as_parts(results[output.name], shape, output)
        needs_cut = not gives_rows and len(rows) < outputs[0].shape[0]
        expected[output.name] = tuple(part[cut] for part in parts) if needs_cut else parts
    return expected
