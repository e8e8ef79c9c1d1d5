"""A program for each row, which it holds whole in registers."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit  # type: ignore[untyped-decorator]
def _one_row(x: tl.tensor, y: tl.tensor, n: tl.tensor, width: tl.constexpr) -> None:
    columns = tl.arange(0, width)
    places = tl.program_id(0).to(tl.int64) * n + columns
    row = tl.load(x + places, columns < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, powers / tl.sum(powers, 0), columns < n)


def softmax(x: Tensor, y: Tensor, M: int, N: int, num_warps: int) -> None:
    _one_row[(M,)](x, y, N, triton.next_power_of_2(N), num_warps=num_warps)
