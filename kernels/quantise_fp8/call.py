"""The typed calls of quantise_fp8, which `ridgepoint.calls` exports."""

import math
from dataclasses import replace
from typing import Any, Literal

from ridgepoint.calls.arrays import library_of, unwrapped
from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import (
    DescribedArrays,
    one_of,
    options_of,
    rows_and_width,
    with_optional,
)
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context
from ridgepoint.spec.case import Case

from ..gemm_fp8.call import Scaling
from .on_chip import PAYS_ABOVE
from .problem import group_shape, scale_shape

Fp8 = Literal["e4m3", "e5m2"]


def _case(arrays: DescribedArrays, name: str, scaling: str, dtype: str) -> Case:
    operation = load_operation("quantise_fp8")
    options = options_of(operation, arrays, {"dtype": name}, scaling=scaling, operand=name)
    options["out_dtype"] = one_of("dtype", dtype, operation.options["out_dtype"].choices)
    return operation.case(*rows_and_width(name, arrays), **options)


def _resolve(
    caller: Caller, arrays: DescribedArrays, name: str, scaling: str, epsilon: float, chained: bool
) -> ResolvedCall:
    operation = load_operation("quantise_fp8")
    case = _case(arrays, name, scaling, arrays["values"].dtype)
    is_large_group = math.prod(group_shape(case)) > PAYS_ABOVE
    first = "on_chip" if is_large_group else "in_a_chain" if chained else ""
    norm = options_of(operation, arrays, {}, has_norm="gain" in arrays, epsilon=epsilon)
    case = replace(case, options=case.options | norm)
    renamed = {"wide" if key == name else key: array for key, array in arrays.items()}
    try:
        found = caller.resolve(operation, case, renamed, ("wide",), first, chained=chained)
    except ValueError as error:
        raise ValueError(str(error).replace("wide:", f"{name}:")) from None
    return replace(found, operand_of={name: "wide"})


def scales_of(rows: int, columns: int, name: str, scaling: str) -> tuple[int, ...]:
    """The shape of the scales of x or w. A tensor has its one scale even if it has no rows."""
    case = Case({"M": rows, "K": columns}, {"scaling": scaling, "operand": name})
    return scale_shape(case) if 0 not in group_shape(case) else (1,)


def _quantise(
    context: Context,
    name: str,
    wide: Any,
    scaling: str,
    dtype: str,
    gain: Any = None,
    epsilon: float = 1e-5,
    chained: bool = False,
) -> tuple[Any, Any]:
    caller, like = caller_of(context), unwrapped(wide)

    def shapes(arrays: DescribedArrays) -> tuple[tuple[int, ...], tuple[int, ...]]:
        case = _case(arrays, name, scaling, dtype)
        if case.shape["K"] == 0:
            raise ValueError(f"{name}: has the shape {arrays[name].shape}, whose rows are empty")
        m, k = case.shape.values()
        return arrays[name].shape, scales_of(m, k, name, str(case.options["scaling"]))

    shape, of_scales = caller.remembered(shapes, name, wide, scaling, dtype)
    library = library_of(type(like))
    with caller.lock:
        # A library's allocator lends memory that is free on one stream only.
        with library.allocating_on(like, context.stream):
            values, scales = (
                library.empty(like, shape, dtype),
                library.empty(like, of_scales, "fp32"),
            )
            if 0 in shape:
                scales[...] = 1
                return values, scales
        arrays = with_optional({name: wide, "values": values, "scales": scales}, gain=gain)
        caller.call(_resolve, arrays, name, scaling, epsilon, chained)
    return values, scales


def quantise_weights(
    context: Context, w: Any, *, scaling: Scaling = "tensor", dtype: Fp8 = "e4m3"
) -> tuple[Any, Any]:
    """Returns new arrays for gemm_fp8's w and w_scale. Each group's largest magnitude is scaled
    to the type's largest value."""
    return _quantise(context, "w", w, scaling, dtype)


def quantise_activations(
    context: Context,
    x: Any,
    *,
    scaling: Scaling = "tensor",
    dtype: Fp8 = "e4m3",
    gain: Any = None,
    epsilon: float = 1e-5,
    chained: bool = False,
) -> tuple[Any, Any]:
    """Returns new arrays for gemm_fp8's x and x_scale, as quantise_weights does for w. With a
    `gain`, an RMSNorm comes first."""
    return _quantise(context, "x", x, scaling, dtype, gain, epsilon, chained)
