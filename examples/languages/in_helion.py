"""A Helion kernel for a CUDA card. Its fixed `config` keeps Helion from autotuning each shape."""

import helion
import helion.language as hl
import torch
from torch import Tensor


@helion.kernel(config=helion.Config(block_sizes=[1024]))  # type: ignore[untyped-decorator]
def _gated(x: Tensor, y: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] * torch.sigmoid(x[tile]) * y[tile]
    return out


def with_helion(x: Tensor, y: Tensor) -> Tensor:
    return _gated(x, y)
