"""The problem that the files beside this one solve: x * sigmoid(x) * y."""

import torch
from torch import Tensor

N = 1 << 22


def gated(x: Tensor, y: Tensor) -> Tensor:
    return torch.nn.functional.silu(x) * y


def get_inputs() -> list[Tensor]:
    return [torch.randn(N), torch.randn(N)]
