"""A typed function for each operation. Its planner reads the case off the arrays."""

import math
from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, Plan, caller_of
from ridgepoint.calls.checking import Arrays, matrix, one_of
from ridgepoint.device.context import Context
from ridgepoint.plan.catalog import load_operation
from ridgepoint.plan.operation import Operation, Value
from ridgepoint.plan.parameters import checked_value

Result = TypeVar("Result")
Scaling = Literal["tensor", "row", "block"]


def _options(operation: Operation, arrays: Arrays, dtypes: dict[str, str], **given: Any) -> Any:
    """`dtypes` names, for each such option, the array that decides it."""
    options: dict[str, Value] = {
        option: one_of(name, arrays[name].dtype, operation.options[option].choices, "dtype")
        for option, name in dtypes.items()
    }
    for name, value in given.items():
        try:
            options[name] = checked_value(value, operation.options[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return options


def _rows_and_width(name: str, arrays: Arrays) -> tuple[int, int]:
    width = matrix(name, arrays)[1]
    return arrays[name].rows, width


def _plan_gemm(caller: Caller, arrays: Arrays, layout: str, chained: bool, atomic: bool) -> Plan:
    operation = load_operation("gemm")
    options = _options(operation, arrays, {"dtype": "x"}, layout=layout)
    x_order, w_order = (-1 if letter == "t" else 1 for letter in options["layout"])
    (m, k), (_, n) = matrix("x", arrays)[::x_order], matrix("w", arrays)[::w_order]
    batch = math.prod(arrays["w"].shape[:-2])
    if len(arrays["w"].shape) == 2 and x_order == 1:
        m = arrays["x"].rows
    case = operation.case(m, n, k, batch, **options)
    return caller.plan(operation, case, arrays, chained=chained, atomic=atomic)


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
    caller_of(context).call(_plan_gemm, {"x": x, "w": w, "y": y}, layout, chained, atomic)
    return y


def _plan_gemm_fp8(
    caller: Caller, arrays: Arrays, scaling: str, chained: bool, atomic: bool, fast: bool
) -> Plan:
    operation = load_operation("gemm_fp8")
    dtypes = {"x_dtype": "x", "w_dtype": "w", "out_dtype": "y"}
    options = _options(operation, arrays, dtypes, scaling=scaling)
    if ("y_scale" in arrays) != (options["out_dtype"] == "e4m3"):
        raise ValueError("y_scale: goes with a y of e4m3, and that needs it")
    (m, k), (n, _) = _rows_and_width("x", arrays), _rows_and_width("w", arrays)
    case = operation.case(m, n, k, **options)
    return caller.plan(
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
    caller_of(context).call(_plan_gemm_fp8, arrays, scaling, chained, atomic, fast_accumulation)
    return y


def _plan_lora(
    caller: Caller, arrays: Arrays, alpha: float, layout: str, chained: bool, atomic: bool
) -> Plan:
    operation = load_operation("lora")
    options = _options(operation, arrays, {"dtype": "x"}, alpha=alpha, layout=layout)
    (m, k), side = _rows_and_width("x", arrays), int(options["layout"] == "nn")
    case = operation.case(m, matrix("w", arrays)[side], k, matrix("a", arrays)[side], **options)
    return caller.plan(operation, case, arrays, chained=chained, atomic=atomic)


def lora(
    context: Context,
    x: Any,
    w: Any,
    a: Any,
    b: Any,
    y: Result,
    *,
    alpha: float = 1.0,
    layout: Literal["nt", "nn"] = "nt",
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = x (W + alpha A B). In the layout nt, w, a and b are as PyTorch stores them."""
    arrays = {"x": x, "w": w, "a": a, "b": b, "y": y}
    caller_of(context).call(_plan_lora, arrays, alpha, layout, chained, atomic)
    return y


def _plan_cross_entropy(caller: Caller, arrays: Arrays, ignore_index: int, chained: bool) -> Plan:
    operation = load_operation("cross_entropy")
    options = _options(operation, arrays, {"dtype": "logits"}, ignore_index=ignore_index)
    case = operation.case(1, *_rows_and_width("logits", arrays), **options)
    return caller.plan(operation, case, arrays, chained=chained)


def cross_entropy(
    context: Context,
    logits: Any,
    targets: Any,
    dlosses: Any,
    losses: Result,
    *,
    ignore_index: int = -100,
    chained: bool = False,
) -> Result:
    """Writes each row's loss, and replaces its logits with their gradient times dloss."""
    arrays = {"logits": logits, "targets": targets, "dlosses": dlosses, "losses": losses}
    caller_of(context).call(_plan_cross_entropy, arrays, ignore_index, chained)
    return losses


def _plan_backward(caller: Caller, arrays: Arrays, chained: bool) -> Plan:
    operation = load_operation("cross_entropy_backward")
    case = operation.case(1, *_rows_and_width("dlogits", arrays))
    return caller.plan(operation, case, arrays, chained=chained)


def cross_entropy_backward(
    context: Context,
    dlogits: Result,
    probs: Any,
    targets: Any,
    dlosses: Any,
    *,
    chained: bool = False,
) -> Result:
    """dlogits += (probs - the targets' one-hot rows) dlosses, in FP32."""
    arrays = {"dlogits": dlogits, "probs": probs, "targets": targets, "dlosses": dlosses}
    caller_of(context).call(_plan_backward, arrays, chained)
    return dlogits
