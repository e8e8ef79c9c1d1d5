"""A kernel in CuTe DSL. It is compiled once for all sizes, and gets PyTorch's current stream."""

from functools import cache
from typing import Any

import cutlass
import torch
from cuda.bindings.driver import CUstream
from cutlass import cute
from cutlass.cute import runtime
from torch import Tensor


@cute.kernel  # type: ignore[untyped-decorator]
def _gated(x: cute.Tensor, y: cute.Tensor, out: cute.Tensor) -> None:
    i = cute.arch.block_idx()[0] * 256 + cute.arch.thread_idx()[0]
    if i < cute.size(x):
        out[i] = x[i] / (1.0 + cute.math.exp(-x[i])) * y[i]


@cute.jit  # type: ignore[untyped-decorator]
def _launch(x: cute.Tensor, y: cute.Tensor, out: cute.Tensor, stream: CUstream) -> None:
    _gated(x, y, out).launch(
        grid=((cute.size(x) + 255) // 256, 1, 1), block=(256, 1, 1), stream=stream
    )


@cache
def compiled() -> Any:
    vector = runtime.make_fake_compact_tensor(cutlass.Float32, (cute.sym_int(),))
    return cute.compile(_launch, vector, vector, vector, runtime.make_fake_stream())


def with_cute(x: Tensor, y: Tensor) -> Tensor:
    out = torch.empty_like(x)
    arrays = [runtime.from_dlpack(each).mark_compact_shape_dynamic(0) for each in (x, y, out)]
    compiled()(*arrays, CUstream(torch.cuda.current_stream().cuda_stream))
    return out
