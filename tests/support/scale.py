"""A user's operation, y = 2 x, for their kernels and functions to race on."""

OPERATION = """
from ridgepoint.api import Array, Operation

OPERATION = Operation(
    dimensions=["M", "N"],
    operands={"x": Array(shape="M, N"), "y": Array(shape="M, N", role="output")},
    reference=lambda x: 2 * x,
    flops="M * N",
    edge_shapes=[(2, 5)],
)
"""
KERNEL = """
__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * n + threadIdx.x;
  y[i] = 2 * x[i];
}
"""
LAUNCH = {"source": "mine.cu", "grid": "M", "block": "N", "arguments": "x, y, N"}


def scale(write, **keys):
    write("scale/operation.py", OPERATION)
    return {"name": "test", "operation": "scale", "shapes": "4x10"} | keys


def outcomes(rows):
    return {row["variant"]: f"{row['status']}: {row['reason']}" for row in rows}
