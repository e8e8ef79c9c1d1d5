"""What lies between a library's GEMMs, in PyTorch. Each function writes to its last arguments.

`scales` has either the block layout, or one scale for each row.
"""

from typing import Any

import torch

from ..gemm_fp8.problem import SCALE_BLOCK


def _quantise(wide: Any, values: Any, scales: Any, factor: Any = 1) -> None:
    rows = len(wide)
    groups = wide.view(rows, -1, SCALE_BLOCK if scales.dim() == 2 else wide.shape[1])
    found = groups.abs().amax(2, keepdim=True).clamp(min=1e-30) / 448
    values.copy_((groups / found).view(rows, -1))
    if scales.dim() == 2:
        scales[:, :rows] = found[..., 0].T
    else:
        scales.copy_(found.view(rows) * factor)


def _normal(x: Any, gain: Any, epsilon: float) -> Any:
    x = x.float()
    return x * torch.rsqrt(x.square().mean(1, keepdim=True) + epsilon) * gain


def _swiglu(both: Any) -> Any:
    return torch.nn.functional.silu(both[:, ::2]) * both[:, 1::2]


def norm(epsilon: float, x: Any, gain: Any, values: Any, scales: Any) -> None:
    _quantise(_normal(x, gain, epsilon), values, scales)


def swiglu(both: Any, values: Any, scales: Any) -> None:
    _quantise(_swiglu(both.float()), values, scales)


def scaled_swiglu(both: Any, of_rows: Any, w_scale: Any, values: Any, scales: Any) -> None:
    """After a GEMM that left out its rows' scales. The next GEMM's scale joins the new ones."""
    _quantise(_swiglu(both.float() * of_rows[:, None]), values, scales, w_scale)


def scaled(down: Any, of_rows: Any, y: Any) -> None:
    y.copy_(down * of_rows[:, None])


def scaled_sum(down: Any, of_rows: Any, x: Any, y: Any) -> None:
    y.copy_(x + down * of_rows[:, None])


def add(x: Any, y: Any) -> None:
    y.add_(x)
