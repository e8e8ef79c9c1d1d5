"""RMSNorm in Triton, with a program for each row."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit  # type: ignore[untyped-decorator]
def _one_row(
    x: tl.tensor, gain: tl.tensor, y: tl.tensor, n: tl.tensor, width: tl.constexpr
) -> None:
    columns = tl.arange(0, width)
    places, is_inside = tl.program_id(0).to(tl.int64) * n + columns, columns < n
    row = tl.load(x + places, is_inside, other=0)
    scale = tl.rsqrt(tl.sum(row * row, 0) / n + 1e-5)
    tl.store(y + places, row * scale * tl.load(gain + columns, is_inside), is_inside)


def run(x: Tensor, gain: Tensor) -> Tensor:
    y, (rows, columns) = torch.empty_like(x), x.shape
    _one_row[(rows,)](x, gain, y, columns, triton.next_power_of_2(columns), num_warps=8)
    return y
