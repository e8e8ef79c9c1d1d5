"""The call of scale.cu, for the backward pass of `ridgepoint.torch.linear_cross_entropy`."""

import math
from typing import Any

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, one_of, require_layout
from ridgepoint.calls.resolving import Choice
from ridgepoint.device.context import Context
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import Launch, Program, ceil_div

THREADS, BLOCKS_PER_SM = 512, 4


def _resolve(caller: Caller, arrays: DescribedArrays) -> ResolvedCall:
    require_layout("gradient", given := arrays["gradient"])
    dtype = one_of("gradient", given.dtype, ("bf16", "fp16", "fp32"), "dtype")
    one_of("factor", arrays["factor"].dtype, ("fp32",), "dtype")
    gradient = Buffer("gradient", (math.prod(given.shape),), dtype, Role.IN_OUT)
    most = BLOCKS_PER_SM * caller.context.card.multiprocessors
    grid = (min(most, ceil_div(gradient.nbytes, 16 * THREADS)),)
    arguments = (Pointer("gradient"), Pointer("factor"), Int64(gradient.count))
    return ResolvedCall(
        (gradient, Buffer("factor", (1,), "fp32", Role.INPUT)),
        Program((Launch("scale", grid, (THREADS,), arguments),)),
        caller.builds.of_source("linear_cross_entropy/scale.cu", {"DTYPE": dtype}),
        Choice("scale", {}, "heuristic", "", 0),
        unaligned=("factor",),
    )


def scale(context: Context, gradient: Any, factor: Any) -> None:
    caller_of(context).call(_resolve, {"gradient": gradient, "factor": factor})
