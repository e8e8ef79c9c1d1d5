"""Runs an operation's reference, and checks the form of what it returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.by_name import argument_names, call_by_name, names_of
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch

if TYPE_CHECKING:
    from numpy.typing import NDArray

REFERENCE_PARTS = ("value", "magnitude")
Expected = dict[str, tuple["NDArray[Any]", "NDArray[Any]"]]


@dataclass(frozen=True)
class DeviceReference:
    """The reference as a kernel. For the given rows it fills two FP64 buffers for each output,
    `<output>_value` and `<output>_magnitude`. An in-out operand holds its initial values."""

    source: str
    launch: Callable[[Case, range], Launch]


def _value_and_magnitude(result: Any, shape: tuple[int, ...], name: str) -> tuple[Any, Any]:
    """The default magnitude of an element is its size plus the mean size in its row."""
    import numpy as np

    parts = [np.asarray(p, np.float64) for p in (result if isinstance(result, tuple) else [result])]
    if len(parts) > 2 or any(part.shape != shape for part in parts):
        raise ValueError(f"the reference gives {name} as {parts[0].shape}; its shape is {shape}")
    if np.isnan(parts[0]).any() or not (np.isfinite(parts[-1]) | np.isinf(parts[0])).all():
        raise ValueError(f"the reference gives NaN in {name}, or a magnitude that is not finite")
    if len(parts) == 2:
        return parts[0], np.abs(parts[1])
    size = np.abs(np.nan_to_num(parts[0], posinf=0, neginf=0))
    return parts[0], size + size.mean(tuple(range(1, size.ndim)) or None, keepdims=True)


def run_reference(
    reference: Callable[..., Any],
    by_rows: Collection[str],
    outputs: Sequence[Buffer],
    case: Case,
    inputs: Arrays,
    rows: range,
) -> Expected:
    """The FP64 value and the magnitude of each element in these rows of each output.

    The function computes only these rows if it has `by_rows` inputs, or asks for `rows` itself.
    Otherwise it computes everything, and the rows are cut from that.
    """
    names, cut = argument_names(reference), slice(rows.start, rows.stop)
    offered = {"inputs": inputs, "rows": rows} | names_of(case)
    for name in inputs.keys() & names:
        part = inputs[name][cut] if name in by_rows else inputs[name]
        offered[name] = part.copy() if part.dtype.kind == "i" else part.astype("float64")
    gives_rows = bool(by_rows) or ("rows" in names and offered["rows"] is rows)

    results = call_by_name(reference, offered)
    results = results if isinstance(results, Mapping) else {outputs[0].name: results}
    if results.keys() != {output.name for output in outputs}:
        raise ValueError(f"the reference must give {', '.join(o.name for o in outputs)}")
    expected = {}
    for output in outputs:
        shape = (len(rows), *output.shape[1:]) if gives_rows else output.shape
        value, magnitude = _value_and_magnitude(results[output.name], shape, output.name)
        needs_cut = not gives_rows and len(rows) < outputs[0].shape[0]
        expected[output.name] = (value[cut], magnitude[cut]) if needs_cut else (value, magnitude)
    return expected
