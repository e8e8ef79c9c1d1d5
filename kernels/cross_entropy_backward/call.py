"""The typed call of cross_entropy_backward, which `ridgepoint.calls` exports."""

from typing import Any, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, rows_and_width
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

Result = TypeVar("Result")


def _resolve(caller: Caller, arrays: DescribedArrays, chained: bool) -> ResolvedCall:
    operation = load_operation("cross_entropy_backward")
    options = options_of(operation, arrays, {"target_dtype": "targets"})
    case = operation.case(1, *rows_and_width("dlogits", arrays), **options)
    return caller.resolve(operation, case, arrays, ("dlogits", "probs"), chained=chained)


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
    caller_of(context).call(_resolve, arrays, chained)
    return dlogits
