"""Makes gemm_w4's operands on the host: by rounding to nearest, or from GPTQ's or AWQ's tensors."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import numpy_type
from ridgepoint.runtime.checking import one_of
from ridgepoint.spec.launch import ceil_div
from ridgepoint_kernels.gemm_w4.problem import GROUPS, MIDDLE

Array = NDArray[Any]

AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)  # The nibble of a word that holds each of its eight columns.


class W4Weights(NamedTuple):
    """NumPy arrays as gemm_w4 takes them. Symmetric weights have no `zeros`."""

    w: Array
    scales: Array
    zeros: Array | None
    group: int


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
    return W4Weights(bits[:, :k:2] | bits[:, 1:k:2] << 4, scales, kept, group)


def _matrices(qweight: Any, qzeros: Any, scales: Any) -> list[Array]:
    found = {"qweight": qweight, "qzeros": qzeros, "scales": scales}
    for name, array in (found := {n: np.asarray(a) for n, a in found.items()}).items():
        types = ("float16", "bfloat16") if name == "scales" else ("int32", "uint32")
        one_of(name, array.dtype.name, types, "dtype")
        if array.ndim != 2 or not array.size:
            raise ValueError(f"{name}: has the shape {array.shape}, which should be a matrix")
    (groups, n), (zero_rows, words) = found["scales"].shape, found["qzeros"].shape
    if zero_rows != groups:
        raise ValueError(f"qzeros: has {zero_rows} rows, and scales has {groups}")
    if 8 * words != n:
        bits = f"{32 * words / n:g} bits for each of the {n} columns of scales"
        raise ValueError(f"qzeros: has {bits}. Only 4 are taken, and not AWQ's GEMV layout")
    return list(found.values())


def _nibbles(words: Array, order: Any = range(8)) -> Array:
    """Each word of a row as eight columns."""
    parts = [(words >> 4 * place & 15).astype(np.uint8) for place in order]
    return np.stack(parts, 2).reshape(len(words), -1)


def _regrouped(bits: Array, scales: Array, zeros: Array, size: int) -> W4Weights:
    """A longer group, such as a whole row, is repeated as several of ours."""
    k = bits.shape[1]
    group = next((g for g in GROUPS if size % g == 0 or size == k), None)
    if group is None or len(scales) != ceil_div(k, size):
        said = f"its {len(scales)} groups do not cut K = {k} into multiples of 32"
        raise ValueError(f"scales: {said}")
    rows = np.arange(0, k, group) // size
    kept = None if (zeros == MIDDLE).all() else zeros[rows].T.copy()
    w = bits[:, ::2] | bits[:, 1::2] << 4
    return W4Weights(w.copy(), scales[rows].T.copy(), kept, group)


def from_gptq(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any = None,
    *,
    checkpoint_format: Literal["gptq", "gptq_v2"] = "gptq",
) -> W4Weights:
    """From one layer's tensors. The format `gptq` stores each zero point less 1."""
    offset = one_of("checkpoint_format", checkpoint_format, ("gptq", "gptq_v2")) == "gptq"
    qweight, qzeros, scales = _matrices(qweight, qzeros, scales)
    if qweight.shape[1] != scales.shape[1]:
        raise ValueError(f"qweight: has the shape {qweight.shape}, and GPTQ's is [K / 8, N]")
    k = 8 * len(qweight)
    size = max(1, k // len(scales))
    if g_idx is not None:
        size = max(1, int(np.count_nonzero(np.asarray(g_idx) == 0)))
        if np.shape(g_idx) != (k,):
            raise ValueError(f"g_idx: has the shape {np.shape(g_idx)}, and qweight needs {(k,)}")
        if not np.array_equal(g_idx, np.arange(k) // size):
            raise ValueError(
                "g_idx: has reordered groups (desc_act, or act-order), which are not taken"
            )
    return _regrouped(_nibbles(qweight.T), scales, (_nibbles(qzeros) + offset) & 15, size)


def from_awq(qweight: Any, qzeros: Any, scales: Any) -> W4Weights:
    """From one layer's tensors, in AWQ's GEMM layout."""
    qweight, qzeros, scales = _matrices(qweight, qzeros, scales)
    if qweight.shape[1] != qzeros.shape[1]:
        raise ValueError(f"qweight: has the shape {qweight.shape}, and AWQ's is [K, N / 8]")
    if len(qweight) % 2:
        raise ValueError(f"qweight: has {len(qweight)} rows, which should be even")
    bits, zeros = (_nibbles(words, AWQ_ORDER) for words in (qweight, qzeros))
    return _regrouped(bits.T, scales, zeros, max(1, len(qweight) // len(scales)))
