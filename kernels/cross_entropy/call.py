"""The typed call of cross_entropy, which `ridgepoint.calls` exports."""

from dataclasses import replace
from typing import Any, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, rows_and_width, with_optional
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context

Result = TypeVar("Result")


def _resolve(
    caller: Caller,
    arrays: DescribedArrays,
    ignore_index: int,
    label_smoothing: float,
    softcap: float,
    chained: bool,
) -> ResolvedCall:
    operation, is_separate = load_operation("cross_entropy"), "dlogits" in arrays
    if is_separate and "dlosses" not in arrays:
        raise ValueError("dlosses: is None, which asks for no gradient, but dlogits is given")
    options = options_of(
        operation,
        arrays,
        {"dtype": "logits", "target_dtype": "targets"},
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        softcap=softcap,
        gradient="separate" if is_separate else "in_place" if "dlosses" in arrays else "none",
    )
    case = operation.case(1, *rows_and_width("logits", arrays), **options)
    found = caller.resolve(operation, case, arrays, ("logits", "dlogits"), chained=chained)
    if not is_separate:  # The kernels find each row's aligned part themselves.
        return replace(found, unaligned=(*found.unaligned, "logits"))
    logits, dlogits = arrays["logits"], arrays["dlogits"]
    if ((logits.pitch or 0) - (dlogits.pitch or 0)) * logits.item_bytes % 16:
        raise ValueError(
            "dlogits: its row stride may differ from that of logits only by 16 bytes at a time"
        )
    return found


def cross_entropy(
    context: Context,
    logits: Any,
    targets: Any,
    dlosses: Any,
    losses: Result,
    *,
    dlogits: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float = 0.0,
    chained: bool = False,
) -> Result:
    """Writes each row's loss, and its gradient times dloss: to `dlogits`, or else over the logits.
    With None for `dlosses`, it writes only the losses."""
    arrays = with_optional(
        {"logits": logits, "targets": targets, "losses": losses}, dlosses=dlosses, dlogits=dlogits
    )
    caller_of(context).call(_resolve, arrays, ignore_index, label_smoothing, softcap, chained)
    return losses
