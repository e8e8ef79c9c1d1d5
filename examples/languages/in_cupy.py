"""A CuPy RawKernel. It must launch on PyTorch's current stream, which is the one that is timed."""

import cupy
import torch
from torch import Tensor

SOURCE = """
extern "C" __global__ void gated(const float* x, const float* y, float* out, long long n) {
  const long long i = blockIdx.x * 256ll + threadIdx.x;
  if (i < n) out[i] = x[i] / (1 + expf(-x[i])) * y[i];
}
"""
KERNEL = cupy.RawKernel(SOURCE, "gated")


def with_cupy(x: Tensor, y: Tensor) -> Tensor:
    out, n = torch.empty_like(x), x.numel()
    with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
        KERNEL(((n + 255) // 256,), (256,), (x.data_ptr(), y.data_ptr(), out.data_ptr(), n))
    return out
