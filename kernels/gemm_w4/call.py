"""The typed call of gemm_w4, which `ridgepoint.calls` exports."""

from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, rows_and_width, with_optional
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

from ..common import epilogue

Result = TypeVar("Result")


def _resolve(
    caller: Caller,
    arrays: DescribedArrays,
    group: int,
    activation: str,
    chained: bool,
    atomic: bool,
) -> ResolvedCall:
    operation = load_operation("gemm_w4")
    given = epilogue.call_options(arrays, activation) | {"zero_points": "zeros" in arrays}
    options = options_of(operation, arrays, {"dtype": "x"}, group=group, **given)
    (m, k), (n, _) = rows_and_width("x", arrays), rows_and_width("w", arrays)
    if k % 2:
        raise ValueError(f"x: has rows of {k}, which should be even, as a byte holds two weights")
    case = operation.case(m, epilogue.columns_of(n, options), k, **options)
    strided = ("x", "y", "residual")
    return caller.resolve(operation, case, arrays, strided, chained=chained, atomic=atomic)


def gemm_w4(
    context: Context,
    x: Any,
    w: Any,
    scales: Any,
    y: Result,
    *,
    zeros: Any = None,
    group: Literal[128, 64, 32] = 128,
    bias: Any = None,
    activation: epilogue.Activation = "none",
    residual: Any = None,
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = activation(x wᵀ + bias) + residual, where w holds two weights in each byte. The tuned
    kernel needs w, the scales and any zeros to be Packed."""
    arrays = with_optional(
        {"x": x, "w": w, "scales": scales, "y": y}, zeros=zeros, bias=bias, residual=residual
    )
    caller_of(context).call(_resolve, arrays, group, activation, chained, atomic)
    return y
