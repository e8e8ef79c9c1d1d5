"""A TileLang kernel, compiled once for all sizes. It launches on PyTorch's current stream."""

from functools import cache
from typing import Any

import tilelang
import tilelang.language as T
import torch
from torch import Tensor

SIZE = T.dynamic("n")
Vector = T.Tensor((SIZE,), "float32")


@T.prim_func  # type: ignore[untyped-decorator]
def _gated(x: Vector, y: Vector, out: Vector) -> None:  # type: ignore[valid-type]
    with T.Kernel(T.ceildiv(SIZE, 1024), threads=256) as block:
        for within in T.Parallel(1024):
            i = block * 1024 + within
            out[i] = x[i] / (1 + T.exp(-x[i])) * y[i]  # type: ignore[index]


@cache
def compiled(target: Any = "cuda") -> Any:
    return tilelang.compile(_gated, target=target)


def with_tilelang(x: Tensor, y: Tensor) -> Tensor:
    compiled()(x, y, out := torch.empty_like(x))
    return out
