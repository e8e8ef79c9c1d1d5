"""The problem for timing `ridgepoint bench`: RMSNorm."""

import torch
from torch import Tensor

rows, columns = 1024, 4096


def rmsnorm(x: Tensor, gain: Tensor) -> Tensor:
    return torch.nn.functional.rms_norm(x, gain.shape, gain, 1e-5)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(columns)]
