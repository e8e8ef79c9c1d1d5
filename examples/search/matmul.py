"""y = x wᵀ in Triton, with a program for each tile."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["group"])  # type: ignore[untyped-decorator]
def _one_tile(
    x: tl.tensor,
    w: tl.tensor,
    y: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    group: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    # Tiles are numbered down groups of rows, so that those in flight share operands in L2.
    in_a_group = group * tl.cdiv(n, tile_n)
    first, within = tl.program_id(0) // in_a_group * group, tl.program_id(0) % in_a_group
    height = tl.minimum(group, tl.cdiv(m, tile_m) - first)
    rows = (first + within % height) * tile_m + tl.arange(0, tile_m)[:, None]
    columns = within // height * tile_n + tl.arange(0, tile_n)[None, :]
    sums = tl.zeros((tile_m, tile_n), tl.float32)
    for start in range(0, k, tile_k):
        depths = start + tl.arange(0, tile_k)
        x_tile = tl.load(x + rows * k + depths[None, :], (rows < m) & (depths[None, :] < k), 0)
        w_tile = tl.load(
            w + columns * k + depths[:, None], (columns < n) & (depths[:, None] < k), 0
        )
        sums = tl.dot(x_tile, w_tile, sums)
    tl.store(y + rows * n + columns, sums, (rows < m) & (columns < n))


def matmul(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    M: int,
    N: int,
    K: int,
    tile_m: int,
    tile_n: int,
    tile_k: int,
    group: int,
    warps: int,
    stages: int,
) -> None:
    tiles = triton.cdiv(M, tile_m) * triton.cdiv(N, tile_n)
    sizes = (M, N, K, group, tile_m, tile_n, tile_k)
    _one_tile[(tiles,)](x, w, y, *sizes, num_warps=warps, num_stages=stages)
