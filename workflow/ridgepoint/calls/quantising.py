"""The calls that quantise to FP8, into new arrays."""

import math
from typing import Any, Literal

from ridgepoint.calls.gemms import Scaling
from ridgepoint.calls.signatures import QUANTISE
from ridgepoint.device.context import Context
from ridgepoint.runtime.arrays import LIBRARIES, unwrapped
from ridgepoint.runtime.caller import caller_of
from ridgepoint.runtime.checking import one_of, with_optional
from ridgepoint_kernels.common.scales import scale_shape

Fp8 = Literal["e4m3", "e5m2"]


def _quantise(
    context: Context, name: str, wide: Any, dtype: str, gain: Any = None, **keywords: Any
) -> tuple[Any, Any]:
    caller, like = caller_of(context), unwrapped(wide)
    one_of("dtype", dtype, ("e4m3", "e5m2"))
    if not getattr(like, "shape", ()) or not like.shape[-1]:
        shape = caller.described({name: wide})[name].shape
        raise ValueError(f"{name}: has the shape {shape}, whose rows are empty")
    library, rows = LIBRARIES[type(like)], math.prod(like.shape[:-1])
    scales_shape = scale_shape(rows, like.shape[-1], keywords["scaling"], is_weight=name == "w")
    with caller.lock:
        # A library's allocator lends memory that is free on one stream only.
        with library.allocating_on(like, context.stream):
            values = library.empty(like, tuple(like.shape), dtype)
            scales = library.empty(like, scales_shape, "fp32")
            if not rows:
                scales[...] = 1
        arrays = with_optional({name: wide, "values": values, "scales": scales}, gain=gain)
        if rows:
            caller.call(QUANTISE[name], arrays, keywords | {"operand": name}, is_new=True)
        else:
            QUANTISE[name].case(caller.described(arrays), keywords)
    return values, scales


def quantise_weights(
    context: Context, w: Any, *, scaling: Scaling = "tensor", dtype: Fp8 = "e4m3"
) -> tuple[Any, Any]:
    """Returns new arrays for gemm_fp8's w and w_scale. Each group's largest magnitude is scaled
    to the type's largest value."""
    return _quantise(context, "w", w, dtype, scaling=scaling)


def quantise_activations(
    context: Context,
    x: Any,
    *,
    scaling: Scaling = "tensor",
    dtype: Fp8 = "e4m3",
    gain: Any = None,
    epsilon: float = 1e-5,
    chained: bool = False,
) -> tuple[Any, Any]:
    """Returns new arrays for gemm_fp8's x and x_scale, as quantise_weights does for w. With a
    `gain`, an RMSNorm comes first."""
    return _quantise(
        context, "x", x, dtype, gain, scaling=scaling, epsilon=epsilon, chained=chained
    )
