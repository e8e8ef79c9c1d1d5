"""How a user declares an operation, and what that becomes."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ridgepoint.errors import UserError
from ridgepoint.plan import operation as inner
from ridgepoint.plan.buffers import HALF_STEP, ITEM_BYTES, Buffer, Distribution, Law, Role
from ridgepoint.plan.declared import Callables, Expression, Kernels
from ridgepoint.plan.expression import evaluate, evaluate_sizes, require_known, whole
from ridgepoint.plan.fields import NOT_EMPTY, Model, Size, Values
from ridgepoint.plan.mistakes import ConfigMistake, at, in_one_line, unknown
from ridgepoint.plan.operation import Arrays, Case
from ridgepoint.plan.parameters import declared_parameters

_ODD_SIZES = (3, 37, 53, 5, 7)
_RESULTS = ("output", "in_out")
_INDICES = ("i32", "i64")


class Array(Model):
    """An operand. Its values are normal unless `uniform` or `below` is given."""

    shape: Expression
    dtype: str = "fp32"
    role: Literal["input", "constant", "output", "in_out"] = "input"
    normal: tuple[float, float] = (0, 1)
    uniform: tuple[float, float] | None = None
    below: Expression | None = None


class Operation(Model):
    """docs/own_kernels.md describes every field."""

    dimensions: Annotated[list[str], NOT_EMPTY]
    operands: dict[str, Array]
    reference: Callable[..., Any]
    flops: Expression
    kernels: Kernels = {}
    callables: Callables = {}
    options: dict[str, Values] = {}
    tolerance: Annotated[float, Field(ge=0, le=0.1)] = 1e-5
    by_rows: list[str] = []
    roof: Literal["fp32", "fp16", "fp8"] = "fp32"
    edge_shapes: Annotated[list[tuple[Size, ...]], NOT_EMPTY] | None = None


def _buffer(name: str, array: Array, case: Case) -> Buffer:
    values = {**case.shape, **case.options}
    law: Distribution | None = Distribution(Law.NORMAL, *array.normal)
    if array.role == "output":
        law = None
    elif array.below:
        law = Distribution(Law.INDICES, whole(evaluate(array.below, values)), 0)
    elif array.uniform:
        law = Distribution(Law.UNIFORM, *array.uniform)
    shape = evaluate_sizes(array.shape, values)
    dtype = str(case.options.get(array.dtype, array.dtype))
    return Buffer(name, shape, dtype, Role(array.role), law)


def _operands(declared: Operation, case: Case) -> tuple[Buffer, ...]:
    return tuple(_buffer(name, array, case) for name, array in declared.operands.items())


def _value_and_magnitude(result: Any, shape: tuple[int, ...], name: str) -> tuple[Any, Any]:
    """Where the reference gives no magnitude, an element's row stands for the terms behind it."""
    import numpy as np

    parts = [np.asarray(p, np.float64) for p in (result if isinstance(result, tuple) else [result])]
    if len(parts) > 2 or any(part.shape != shape for part in parts):
        raise ValueError(f"the reference gives {name} as {parts[0].shape}; its shape is {shape}")
    if np.isnan(parts[0]).any() or not np.isfinite(parts[1:]).all():
        raise ValueError(f"the reference gives NaN in {name}, or a magnitude that is not finite")
    size = np.abs(np.nan_to_num(parts[0], posinf=0, neginf=0))
    of_row = size.mean(tuple(range(1, size.ndim)) or None, keepdims=True)
    return parts[0], np.abs(parts[1]) if len(parts) == 2 else size + of_row


def _reference(
    declared: Operation, file: Path, case: Case, inputs: Arrays, rows: range
) -> dict[str, tuple[Any, Any]]:
    cut, whole_rows = slice(rows.start, rows.stop), not declared.by_rows
    offered: dict[str, Any] = {**case.shape, **case.options}
    for name, array in inputs.items():
        part = array[cut] if name in declared.by_rows else array
        offered[name] = part.copy() if part.dtype.kind == "i" else part.astype("float64")
    outputs = [operand for operand in _operands(declared, case) if operand.is_result]
    try:
        names = inspect.signature(declared.reference).parameters
        results = declared.reference(**{name: offered[name] for name in names})
        results = results if isinstance(results, Mapping) else {outputs[0].name: results}
        if results.keys() != {output.name for output in outputs}:
            raise ValueError(f"the reference must give {', '.join(o.name for o in outputs)}")
        expected = {}
        for o in outputs:
            shape = o.shape if whole_rows else (len(rows), *o.shape[1:])
            pair = _value_and_magnitude(results[o.name], shape, o.name)
            is_cut = whole_rows and len(rows) < outputs[0].shape[0]
            expected[o.name] = (pair[0][cut], pair[1][cut]) if is_cut else pair
    except MemoryError:
        raise
    except Exception as error:
        raise UserError(f"{in_one_line(error, file)} (at {case})") from error
    return expected


def _check_operand(array: Array, declared: Operation) -> None:
    for key in ("shape", "below"):
        with at(key):
            require_known(getattr(array, key) or "1", [*declared.dimensions, *declared.options])
    known = HALF_STEP if array.role in _RESULTS else ITEM_BYTES.keys() - {"u8", "fp64"}
    for dtype in declared.options.get(array.dtype, [array.dtype]):
        if dtype not in known:
            raise ConfigMistake(("dtype",), unknown(f"{array.role} type", dtype, sorted(known)))
        if (dtype in _INDICES) != (array.below is not None):
            raise ConfigMistake(("below",), "goes with i32 and i64, and they need it")


def _check(declared: Operation) -> None:
    names = [*declared.dimensions, *declared.options, *declared.operands]
    for name in names:
        if not name.isidentifier() or names.count(name) > 1:
            raise ValueError(f"{name!r} should be a name that nothing else in the operation has")
    if not all(name[0].isupper() for name in declared.dimensions):
        # Each becomes a column, and the tables' own columns are in lower case.
        raise ConfigMistake(("dimensions",), "each should start with a capital, as M or Rows")
    if not any(array.role in _RESULTS for array in declared.operands.values()):
        raise ConfigMistake(("operands",), "none has the role output or in_out")
    for name, array in declared.operands.items():
        with at("operands", name):
            _check_operand(array, declared)
    with at("flops"):
        require_known(declared.flops, [*declared.dimensions, *declared.options])
    given = [name for name in names if name not in declared.operands]
    given += [name for name, array in declared.operands.items() if array.role != "output"]
    for key, used in (
        ("reference", inspect.signature(declared.reference).parameters),
        ("by_rows", declared.by_rows),
    ):
        for name in used:
            if name not in given:
                raise ConfigMistake((key,), unknown("input", name, given))
    if any(len(sizes) != len(declared.dimensions) for sizes in declared.edge_shapes or ()):
        raise ConfigMistake(("edge_shapes",), f"each needs {len(declared.dimensions)} sizes")


def as_operation(declared: Operation, file: Path) -> inner.Operation:
    """Without its kernels and callables, which are added as a config's are."""
    _check(declared)
    with at("options"):
        options = declared_parameters(declared.options)
    count = len(declared.dimensions)
    return inner.Operation(
        name=file.parent.name,
        dimensions=tuple(declared.dimensions),
        options=options,
        operands=partial(_operands, declared),
        flops=lambda case: whole(math.ceil(evaluate(declared.flops, case.shape | case.options))),
        roof=lambda case: declared.roof,
        reference=partial(_reference, declared, file),
        error_share=lambda case, accuracy: declared.tolerance,
        edge_shapes=tuple(declared.edge_shapes or [(1,) * count, (_ODD_SIZES * count)[:count]]),
        variants=(),
    )
