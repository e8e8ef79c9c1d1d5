"""The typed call of lora, which `ridgepoint.calls` exports."""

from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import (
    DescribedArrays,
    matrix,
    options_of,
    rows_and_width,
    with_optional,
)
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

Result = TypeVar("Result")


def _resolve(
    caller: Caller, arrays: DescribedArrays, alpha: float, layout: str, chained: bool, atomic: bool
) -> ResolvedCall:
    operation = load_operation("lora")
    options = options_of(
        operation, arrays, {"dtype": "x"}, alpha=alpha, layout=layout, has_bias="bias" in arrays
    )
    (m, k), side = rows_and_width("x", arrays), int(options["layout"] == "nn")
    case = operation.case(m, matrix("w", arrays)[side], k, matrix("a", arrays)[side], **options)
    return caller.resolve(operation, case, arrays, ("x", "y"), chained=chained, atomic=atomic)


def lora(
    context: Context,
    x: Any,
    w: Any,
    a: Any,
    b: Any,
    y: Result,
    *,
    bias: Any = None,
    alpha: float = 1.0,
    layout: Literal["nt", "nn"] = "nt",
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = x (W + alpha A B) + bias. In the layout nt, w, a and b are as PyTorch stores them."""
    arrays = with_optional({"x": x, "w": w, "a": a, "b": b, "y": y}, bias=bias)
    caller_of(context).call(_resolve, arrays, alpha, layout, chained, atomic)
    return y
