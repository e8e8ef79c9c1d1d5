"""The typed call of cross_entropy, which `ridgepoint.calls` exports."""

from typing import Any, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, rows_and_width
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

Result = TypeVar("Result")


def _resolve(
    caller: Caller, arrays: DescribedArrays, ignore_index: int, chained: bool
) -> ResolvedCall:
    operation = load_operation("cross_entropy")
    options = options_of(operation, arrays, {"dtype": "logits"}, ignore_index=ignore_index)
    case = operation.case(1, *rows_and_width("logits", arrays), **options)
    return caller.resolve(operation, case, arrays, chained=chained)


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
    caller_of(context).call(_resolve, arrays, ignore_index, chained)
    return losses
