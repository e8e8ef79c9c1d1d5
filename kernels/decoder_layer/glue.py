"""The one launch between a library's GEMM of Q, K and V and its attention. The rest of the peers'
glue is mlp_fp8's."""

from typing import Any

import triton
import triton.language as tl

from ..mlp_fp8.glue import follow_previous_kernel, uses_pdl


@triton.jit
def _pair(start: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """A head's two halves."""
    columns = tl.arange(0, size // 2)
    return tl.load(start + columns).to(tl.float32), tl.load(start + size // 2 + columns).to(
        tl.float32
    )


@triton.jit
def _rotate(
    qkv: tl.tensor,
    q: tl.tensor,
    k_cache: tl.tensor,
    v_cache: tl.tensor,
    page_table: tl.tensor,
    lengths: tl.tensor,
    rope: tl.tensor,
    q_gain: tl.tensor,
    k_gain: tl.tensor,
    q_scale: tl.tensor,
    k_scale: tl.tensor,
    v_scale: tl.tensor,
    epsilon: tl.tensor,
    table_width: tl.tensor,
    page: tl.constexpr,
    heads: tl.constexpr,
    key_heads: tl.constexpr,
    size: tl.constexpr,
    pdl: tl.constexpr,
) -> None:
    row, head = tl.program_id(0), tl.program_id(1)
    is_q, is_v = head < heads, head >= heads + key_heads
    position = tl.load(lengths + row) - 1
    slot = (
        tl.load(page_table + row * table_width + position // page).to(tl.int64) * page
        + position % page
    )
    cos, sin = _pair(rope + position * size, size)
    factor = (
        1.0
        if q_scale is None
        else tl.load(tl.where(is_q, q_scale, tl.where(is_v, v_scale, k_scale)))
    )
    if q_gain is not None:
        first_gains, second_gains = _pair(tl.where(is_q, q_gain, k_gain), size)
    follow_previous_kernel(pdl)
    first, second = _pair(qkv + (row * (heads + 2 * key_heads) + head) * size, size)
    first, second = first * factor, second * factor
    if is_v:
        to = v_cache + (slot * key_heads + head - heads - key_heads) * size
    else:
        if q_gain is not None:
            root = tl.rsqrt(tl.sum(first * first + second * second) / size + epsilon)
            first, second = first * root * first_gains, second * root * second_gains
        first, second = first * cos - second * sin, second * cos + first * sin
        to = tl.where(
            is_q,
            q + (row * heads + head) * size,
            k_cache + (slot * key_heads + head - heads) * size,
        )
    tl.store(to + tl.arange(0, size // 2), first)
    tl.store(to + size // 2 + tl.arange(0, size // 2), second)


def rotate(epsilon: float, *tensors: Any) -> None:
    """The heads' norm, RoPE and the cache's write. It also applies any scales of the weights."""
    _, q, k_cache, _, page_table, *_ = tensors
    _, page, key_heads, size = k_cache.shape
    heads, pdl = q.shape[1] // size, uses_pdl(q)
    sizes = (page_table.shape[1], page, heads, key_heads, size)
    _rotate[len(q), heads + 2 * key_heads](
        *tensors, epsilon, *sizes, pdl, num_warps=1, launch_pdl=pdl
    )
