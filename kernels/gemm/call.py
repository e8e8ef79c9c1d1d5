"""The typed call of gemm, which `ridgepoint.calls` exports."""

import math
from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, matrix, options_of
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

Result = TypeVar("Result")


def _resolve(
    caller: Caller, arrays: DescribedArrays, layout: str, chained: bool, atomic: bool
) -> ResolvedCall:
    operation = load_operation("gemm")
    options = options_of(operation, arrays, {"dtype": "x"}, layout=layout)
    x_order, w_order = (-1 if letter == "t" else 1 for letter in options["layout"])
    (m, k), (_, n) = matrix("x", arrays)[::x_order], matrix("w", arrays)[::w_order]
    batch = math.prod(arrays["w"].shape[:-2])
    if len(arrays["w"].shape) == 2 and x_order == 1:
        m = arrays["x"].rows
    case = operation.case(m, n, k, batch, **options)
    return caller.resolve(operation, case, arrays, chained=chained, atomic=atomic)


def gemm(
    context: Context,
    x: Any,
    w: Any,
    y: Result,
    *,
    layout: Literal["nt", "nn", "tn", "tt"] = "nt",
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = x w in fp16 or bf16, where `layout` says which are transposed: nt is x wᵀ."""
    caller_of(context).call(_resolve, {"x": x, "w": w, "y": y}, layout, chained, atomic)
    return y
