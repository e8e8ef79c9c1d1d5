"""Makes gemm_w4's operands by rounding to nearest."""

from typing import Any, Literal, NamedTuple

import numpy as np

from ridgepoint.device.base import numpy_type
from ridgepoint.runtime.checking import one_of
from ridgepoint_kernels.gemm_w4.problem import GROUPS, MIDDLE


class W4Weights(NamedTuple):
    """Arrays as gemm_w4 takes them. Symmetric weights have no `zeros`."""

    w: Any
    scales: Any
    zeros: Any
    group: int


def nibbles(xp: Any, pairs: Any) -> Any:
    """Each byte of a matrix as two columns, the low bits first. `xp` is NumPy or PyTorch."""
    return xp.stack([pairs & 15, pairs >> 4], 2).reshape(len(pairs), -1)


def in_pairs(bits: Any) -> Any:
    return bits[:, ::2] | bits[:, 1::2] << 4


def quantise_w4(
    w: Any,
    *,
    group: Literal[128, 64, 32] = 128,
    zero_points: bool = False,
    dtype: Literal["bf16", "fp16"] = "bf16",
) -> W4Weights:
    """Rounds w[N,K] to nearest. A symmetric group's largest magnitude becomes -8, under a scale of
    either sign. With zero points, the sixteen values span the group and zero."""
    narrow = numpy_type(one_of("dtype", dtype, ("bf16", "fp16")))
    with np.errstate(over="ignore"):
        return rounded_to_four_bits(
            np, np.asarray(w, np.float32, order="C"), group, zero_points, narrow
        )


def rounded_to_four_bits(
    xp: Any, wide: Any, group: int, zero_points: bool, narrow: Any
) -> W4Weights:
    """`xp` is NumPy or PyTorch, `wide` an FP32 array of it, and `narrow` the type of the scales."""
    one_of("group", group, GROUPS)
    if wide.ndim != 2 or wide.shape[1] % 2 or 0 in wide.shape:
        raise ValueError(
            f"w: has the shape {tuple(wide.shape)}, which should be [N, K] with an even K"
        )
    if not xp.isfinite(wide).all():
        raise ValueError("w: holds an infinity or a NaN")
    n, k = wide.shape
    if k % group:
        wide = xp.concatenate(
            [wide, xp.zeros((n, -k % group), dtype=wide.dtype, device=wide.device)], 1
        )
    groups = wide.reshape(n, -1, group)
    low, high = xp.amin(groups, 2).clip(None, 0), xp.amax(groups, 2).clip(0, None)
    exact = (high - low) / 15 if zero_points else xp.where(high > -low, high, low) / -MIDDLE
    scales = xp.asarray(exact, dtype=narrow)
    if not xp.isfinite(steps := xp.asarray(scales, dtype=wide.dtype)).all():
        raise ValueError(f"w: has values too large for scales of {narrow}")
    steps[steps == 0] = 1
    zeros = xp.round(-low / steps).clip(0, 15) if zero_points else xp.full_like(steps, MIDDLE)
    bits = (xp.round(groups / steps[..., None]) + zeros[..., None]).clip(0, 15)
    bits = xp.asarray(bits, dtype=xp.uint8).reshape(n, -1)
    kept = xp.asarray(zeros, dtype=xp.uint8) if zero_points else None
    return W4Weights(in_pairs(bits[:, :k]), scales, kept, group)
