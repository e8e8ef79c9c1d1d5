"""The typed call of gemm_fp8, which `ridgepoint.calls` exports."""

from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, rows_and_width
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

Scaling = Literal["tensor", "row", "block"]
Result = TypeVar("Result")


def _resolve(
    caller: Caller, arrays: DescribedArrays, scaling: str, chained: bool, atomic: bool, fast: bool
) -> ResolvedCall:
    operation = load_operation("gemm_fp8")
    dtypes = {"x_dtype": "x", "w_dtype": "w", "out_dtype": "y"}
    options = options_of(operation, arrays, dtypes, scaling=scaling)
    if ("y_scale" in arrays) != (options["out_dtype"] == "e4m3"):
        raise ValueError("y_scale: goes with a y of e4m3, and that needs it")
    (m, k), (n, _) = rows_and_width("x", arrays), rows_and_width("w", arrays)
    case = operation.case(m, n, k, **options)
    return caller.resolve(
        operation, case, arrays, chained=chained, atomic=atomic, fast_accumulation=fast
    )


def gemm_fp8(
    context: Context,
    x: Any,
    w: Any,
    x_scale: Any,
    w_scale: Any,
    y: Result,
    *,
    scaling: Scaling = "tensor",
    y_scale: Any = None,
    chained: bool = False,
    atomic: bool = False,
    fast_accumulation: bool = False,
) -> Result:
    """y = x wᵀ of scaled FP8 operands. y's type is bf16, fp16, or with `y_scale` e4m3."""
    arrays = {"x": x, "w": w, "x_scale": x_scale, "w_scale": w_scale, "y": y}
    if y_scale is not None:
        arrays["y_scale"] = y_scale
    caller_of(context).call(_resolve, arrays, scaling, chained, atomic, fast_accumulation)
    return y
