"""The typed call of mlp_fp8, which `ridgepoint.calls` exports."""

from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, rows_and_width
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

Result = TypeVar("Result")


def _resolve(
    caller: Caller,
    arrays: DescribedArrays,
    scaling: str,
    epsilon: float,
    has_residual: bool,
    chained: bool,
) -> ResolvedCall:
    operation = load_operation("mlp_fp8")
    given = {"scaling": scaling, "epsilon": epsilon, "has_residual": has_residual}
    options = options_of(operation, arrays, {}, **given)
    (m, h), (_, i) = rows_and_width("x", arrays), rows_and_width("w_down", arrays)
    return caller.resolve(operation, operation.case(m, h, i, **options), arrays, chained=chained)


def mlp_fp8(
    context: Context,
    x: Any,
    gain: Any,
    w_gate_up: Any,
    gate_up_scale: Any,
    w_down: Any,
    down_scale: Any,
    y: Result,
    *,
    scaling: Literal["tensor", "block"] = "tensor",
    epsilon: float = 1e-5,
    has_residual: bool = True,
    chained: bool = False,
) -> Result:
    """y = x + down(SwiGLU(gate and up(RMSNorm(x)))). The rows of gate and up alternate."""
    arrays = {
        "x": x,
        "gain": gain,
        "w_gate_up": w_gate_up,
        "gate_up_scale": gate_up_scale,
        "w_down": w_down,
        "down_scale": down_scale,
        "y": y,
    }
    caller_of(context).call(_resolve, arrays, scaling, epsilon, has_residual, chained)
    return y
