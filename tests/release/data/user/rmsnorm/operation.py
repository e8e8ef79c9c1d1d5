import numpy as np

from ridgepoint.api import Array, Function, Kernel, Operation


def reference(x, gain, eps):
    return x / np.sqrt(np.mean(x**2, axis=1, keepdims=True) + eps) * gain


OPERATION = Operation(
    dimensions=["M", "N"],
    options={"eps": 1e-5},
    operands={
        "x": Array(shape="M, N", dtype="fp32"),
        "gain": Array(shape="N", dtype="fp32", role="constant", uniform=(0.5, 1.5)),
        "y": Array(shape="M, N", dtype="fp32", role="output"),
    },
    reference=reference,
    by_rows=["x"],
    flops="4 * M * N",
    tolerance=1e-6,
    edge_shapes=[(1, 1), (3, 37), (2, 2052)],
    kernels={
        "block_per_row": Kernel(
            source="kernel.cu",
            kernel="rmsnorm<width>",
            parameters={"width": [1, 4], "block_size": [128, 256, 1024]},
            requires="N % width == 0",
            grid="M",
            block="block_size",
            arguments="x, gain, y, N, eps",
        ),
    },
    callables={"pytorch": Function(function="peers.py:in_pytorch")},
)
