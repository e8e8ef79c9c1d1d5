"""The calls of the loss."""

import math
from typing import Any, TypeVar

from ridgepoint.calls import signatures
from ridgepoint.device.context import Context
from ridgepoint.runtime.caller import caller_of
from ridgepoint.runtime.checking import DescribedArrays, one_of, require_layout, with_optional
from ridgepoint.runtime.signature import Choice, Resolved, Resolver
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Params
from ridgepoint.spec.launch import Launch, Program, ceil_div

Result = TypeVar("Result")
THREADS, BLOCKS_PER_SM = 512, 4  # How scale.cu is launched.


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
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "softcap": softcap}
    caller_of(context).call(signatures.cross_entropy, arrays, options | {"chained": chained})
    return losses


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
    caller_of(context).call(signatures.CROSS_ENTROPY_BACKWARD, arrays, {"chained": chained})
    return dlogits


def _scaling(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    require_layout("gradient", given := arrays["gradient"])
    dtype = one_of("gradient", given.dtype, ("bf16", "fp16", "fp32"), "dtype")
    one_of("factor", arrays["factor"].dtype, ("fp32",), "dtype")
    gradient = Buffer("gradient", (math.prod(given.shape),), dtype, Role.IN_OUT)
    most = BLOCKS_PER_SM * resolver.context.card.multiprocessors
    grid = (min(most, ceil_div(gradient.nbytes, 16 * THREADS)),)
    arguments = (Pointer("gradient"), Pointer("factor"), Int64(gradient.count))
    return Resolved(
        (gradient, Buffer("factor", (1,), "fp32", Role.INPUT)),
        Program((Launch("scale", grid, (THREADS,), arguments),)),
        {
            "": resolver.compiler.builds.for_source(
                "linear_cross_entropy/scale.cu", {"DTYPE": dtype}
            )
        },
        Choice("scale", {}, "heuristic", "", 0),
        unaligned=("factor",),
    )


def scale(context: Context, gradient: Any, factor: Any) -> None:
    """For the backward pass of `ridgepoint.torch.linear_cross_entropy`."""
    caller_of(context).call(_scaling, {"gradient": gradient, "factor": factor}, {})
