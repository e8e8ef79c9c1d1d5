"""The typed call of gemm, which `ridgepoint.calls` exports."""

import math
from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import (
    DescribedArrays,
    matrix,
    options_of,
    require_same_leading,
    with_optional,
)
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

from ..common import epilogue
from ..gemm_pipeline.heuristic import beats_cublas

Result = TypeVar("Result")


def _resolve(
    caller: Caller,
    arrays: DescribedArrays,
    layout: str,
    activation: str,
    chained: bool,
    atomic: bool,
) -> ResolvedCall:
    operation = load_operation("gemm")
    options = options_of(
        operation,
        arrays,
        {"dtype": "x"},
        layout=layout,
        **epilogue.call_options(arrays, activation),
    )
    x_order, w_order = (-1 if letter == "t" else 1 for letter in options["layout"])
    (m, k), (_, n) = matrix("x", arrays)[::x_order], matrix("w", arrays)[::w_order]
    batch = math.prod(arrays["w"].shape[:-2])
    if len(arrays["w"].shape) == 2 and x_order == 1:
        m = arrays["x"].rows
    elif arrays["x"].shape[:-2]:
        require_same_leading({name: arrays[name].shape[:-2] for name in "wx"})
    if batch > 1:
        require_same_leading({"w": (*arrays["w"].shape[:-2], m), "y": arrays["y"].shape[:-1]})
    case = operation.case(m, epilogue.columns_of(n, options), k, batch, **options)
    wins = beats_cublas(options["layout"], (m, n, k, batch), caller.context.card)
    first = "tma_wgmma" if wins else ""
    return caller.resolve(
        operation, case, arrays, ("x", "w", "y", "residual"), first, chained=chained, atomic=atomic
    )


def gemm(
    context: Context,
    x: Any,
    w: Any,
    y: Result,
    *,
    bias: Any = None,
    activation: epilogue.Activation = "none",
    residual: Any = None,
    layout: Literal["nt", "nn", "tn", "tt"] = "nt",
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = activation(x w + bias) + residual, in fp16, bf16 or fp32. `layout` says which are
    transposed: nt is x wᵀ."""
    arrays = with_optional({"x": x, "w": w, "y": y}, bias=bias, residual=residual)
    caller_of(context).call(_resolve, arrays, layout, activation, chained, atomic)
    return y
