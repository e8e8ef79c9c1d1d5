"""A small sweep, of two builds and eight candidates, for timing the pipeline itself."""

from typing import Any

import numpy as np

from ridgepoint.api import Array, Kernel, Operation


def reference(x: Any, gain: Any) -> Any:
    return gain * x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)


OPERATION = Operation(
    dimensions=["M", "N"],
    operands={
        "x": Array(shape="M, N"),
        "gain": Array(shape="N", role="constant"),
        "y": Array(shape="M, N", role="output"),
    },
    reference=reference,
    by_rows=["x"],
    flops="4 * M * N",
    kernels={
        "block_per_row": Kernel(
            source="kernel.cu",
            parameters={"block_size": [128, 256, 512, 1024]},
            macros={"UNROLL": [1, 4]},
            grid="M",
            block="block_size",
            arguments="x, gain, y, N",
        )
    },
)
