"""A Numba kernel. It must launch on PyTorch's current stream, and must not synchronise."""

import math
from typing import Any

import torch
from numba import cuda, float32
from torch import Tensor


@cuda.jit  # type: ignore[untyped-decorator]
def _gated(x: Any, y: Any, out: Any) -> None:
    i = cuda.grid(1)
    if i < len(x):
        out[i] = x[i] / (float32(1) + math.exp(-x[i])) * y[i]


def with_numba(x: Tensor, y: Tensor) -> Tensor:
    out = torch.empty_like(x)
    stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
    arrays = [cuda.as_cuda_array(each, sync=False) for each in (x, y, out)]
    _gated[(len(x) + 255) // 256, 256, stream](*arrays)
    return out
