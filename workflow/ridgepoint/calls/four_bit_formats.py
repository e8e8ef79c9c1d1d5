"""Makes gemm_w4's operands from a layer of GPTQ or AWQ. `xp` is NumPy or PyTorch."""

from typing import Any, Literal

import numpy as np

from ridgepoint.calls.four_bit_weights import W4Weights, in_pairs, nibbles
from ridgepoint.runtime.checking import one_of
from ridgepoint.spec.launch import ceil_div
from ridgepoint_kernels.gemm_w4.problem import GROUPS, MIDDLE

AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # The nibble of a word that holds each of its eight columns.
ONES = 0x11111111  # What the format `gptq` takes from each whole word of zero points.


def as_bytes(xp: Any, words: Any) -> Any:
    return words.ravel().view(xp.uint8).reshape(len(words), -1)


def _transposed(matrix: Any) -> Any:
    return matrix.T.ravel().reshape(matrix.shape[::-1])


def _require_matrices(**arrays: Any) -> None:
    for name, array in arrays.items():
        types = ("float16", "bfloat16") if name == "scales" else ("int32", "uint32")
        one_of(name, str(array.dtype).removeprefix("torch."), types, "dtype")
        if array.ndim != 2 or 0 in array.shape:
            raise ValueError(
                f"{name}: has the shape {tuple(array.shape)}, which should be a matrix"
            )
    (groups, n), (zero_rows, words) = arrays["scales"].shape, arrays["qzeros"].shape
    if zero_rows != groups:
        raise ValueError(f"qzeros: has {zero_rows} rows, and scales has {groups}")
    if 8 * words != n:
        bits = f"{32 * words / n:g} bits for each of the {n} columns of scales"
        raise ValueError(f"qzeros: has {bits}. Only 4 are taken, and not AWQ's GEMV layout")


def regrouped(w: Any, scales: Any, zeros: Any, size: int) -> W4Weights:
    """`scales` and any `zeros` have a row for each group. A longer group than ours, such as a whole
    row, is repeated."""
    k = 2 * w.shape[1]
    is_whole_row = size >= k and size not in GROUPS
    group = next((each for each in GROUPS if size % each == 0 or is_whole_row), None)
    if len(scales) != ceil_div(k, size):
        raise ValueError(
            f"scales: has {len(scales)} groups, which are not K = {k} in groups of {size}"
        )
    if group is None:
        raise ValueError(f"scales: its groups of {size} do not cut K = {k} into multiples of 32")
    rows = [first // size for first in range(0, k, group)]
    kept = None if zeros is None or (zeros == MIDDLE).all() else _transposed(zeros[rows])
    return W4Weights(w, _transposed(scales[rows]), kept, group)


def in_order_of_groups(xp: Any, w: Any, g_idx: Any) -> tuple[Any, int, Any]:
    """The weights with each group's columns side by side, the size of a group, and the input that
    each column then takes, unless that is its own."""
    k = 2 * w.shape[1]
    if tuple(g_idx.shape) != (k,):
        raise ValueError(f"g_idx: has the shape {tuple(g_idx.shape)}, and the weights need {(k,)}")
    order, columns = xp.argsort(g_idx, stable=True), xp.arange(k, device=g_idx.device)
    size = max(1, int((g_idx == 0).sum()))
    if not (g_idx[order] == columns // size).all():
        raise ValueError("g_idx: its groups differ in size")
    if (order == columns).all():
        return w, size, None
    return in_pairs(nibbles(xp, w)[:, order]), size, order


def _group_size(k: int, groups: int) -> int:
    """The last group may be short, so their number does not always show their size. Between powers
    of two it does."""
    size, rest = divmod(k, groups)
    if groups == 1 or (not rest and size.bit_count() == 1):
        return size
    possible = [each for each in range(32, k, 32) if ceil_div(k, each) == groups]
    if len(possible) > 1:
        raise ValueError(
            f"group_size: {groups} groups of K = {k} may hold {possible[0]} to {possible[-1]} "
            "weights. Pass g_idx, or the group_size of the checkpoint's config"
        )
    return possible[0] if possible else max(1, size)


def _looks_like_v2(xp: Any, w: Any, stored: Any, size: int) -> bool:
    """Weights are centred on zero. So each group's values lie around its true zero point, which
    `gptq_v2` stores as it is, and `gptq` less 1. A symmetric group's is 8."""
    if (stored == MIDDLE).all() or (stored == MIDDLE - 1).all():
        return bool((stored == MIDDLE).all())
    first_group = xp.asarray(nibbles(xp, w[:, : size // 2]), dtype=xp.float32)
    above = first_group.mean(1) - stored[0]
    return bool(above.std() < 1 and above.mean() < 0.5)


def read_gptq(
    xp: Any,
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any,
    checkpoint_format: str | None,
    group_size: int | None,
) -> tuple[W4Weights, Any]:
    """Also returns the order of the inputs, as `in_order_of_groups` does."""
    _require_matrices(qweight=qweight, qzeros=qzeros, scales=scales)
    if qweight.shape[1] != scales.shape[1]:
        raise ValueError(f"qweight: has the shape {tuple(qweight.shape)}, and GPTQ's is [K / 8, N]")
    w, k, order = as_bytes(xp, qweight.T), 8 * len(qweight), None
    if g_idx is not None:
        w, size, order = in_order_of_groups(xp, w, g_idx)
        size = max(size, group_size or 0) if size == k else size
    elif group_size is None:
        size = _group_size(k, len(scales))
    else:
        size = group_size if group_size > 0 else k
    zeros = nibbles(xp, as_bytes(xp, qzeros))
    if checkpoint_format is None and _looks_like_v2(xp, w, zeros, size):
        raise ValueError(
            "checkpoint_format: these zero points look like those of gptq_v2. Pass the format that "
            "the checkpoint's config names: gptq or gptq_v2"
        )
    if one_of("checkpoint_format", checkpoint_format or "gptq", ("gptq", "gptq_v2")) == "gptq":
        zeros = nibbles(xp, as_bytes(xp, qzeros + ONES))  # A zero point of 0 has borrowed.
    return regrouped(w, scales, zeros, size), order


def read_awq(xp: Any, qweight: Any, qzeros: Any, scales: Any) -> W4Weights:
    _require_matrices(qweight=qweight, qzeros=qzeros, scales=scales)
    if qweight.shape[1] != qzeros.shape[1]:
        raise ValueError(f"qweight: has the shape {tuple(qweight.shape)}, and AWQ's is [K, N / 8]")
    if len(qweight) % 2:
        raise ValueError(f"qweight: has {len(qweight)} rows, which should be even")

    def columns(words: Any) -> Any:
        by_word = nibbles(xp, as_bytes(xp, words)).reshape(len(words), -1, 8)
        return by_word[..., AWQ_ORDER].reshape(len(words), -1)

    w = _transposed(in_pairs(columns(qweight).T).T)
    return regrouped(w, scales, columns(qzeros), max(1, len(qweight) // len(scales)))


def from_gptq(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any = None,
    *,
    checkpoint_format: Literal["gptq", "gptq_v2"] | None = None,
    group_size: int | None = None,
) -> W4Weights:
    """Reads one layer's tensors in GPTQ's layout. `checkpoint_format` defaults to `gptq`.

    It raises a ValueError that asks for `checkpoint_format` if the zero points look like
    `gptq_v2`'s, and for `group_size` if the shapes do not determine it.
    """
    arrays = np.asarray(qweight), np.asarray(qzeros), np.asarray(scales)
    g_idx = None if g_idx is None else np.asarray(g_idx)
    found, order = read_gptq(np, *arrays, g_idx, checkpoint_format, group_size)
    if order is not None:
        raise ValueError("g_idx: has reordered groups (desc_act), which only W4Linear takes")
    return found._replace(w=found.w.copy())


def from_awq(qweight: Any, qzeros: Any, scales: Any) -> W4Weights:
    """Reads one layer's tensors in AWQ's GEMM layout."""
    return read_awq(np, np.asarray(qweight), np.asarray(qzeros), np.asarray(scales))
