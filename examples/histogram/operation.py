"""Counts the 256 values of N bytes. It has no FLOPs, and its counts must be exact."""

import numpy as np

from ridgepoint.api import Array, Kernel, Operation

OPERATION = Operation(
    dimensions=["N"],
    operands={
        "x": Array(shape="N", dtype="u8", trials={"one bin": {"uniform": (255, 255)}}),
        "counts": Array(shape="256", dtype="u32", role="output"),
    },
    reference=lambda x: np.bincount(x, minlength=256),
    kernels={
        "private_bins": Kernel(
            source="kernel.cu",
            parameters={"blocks_per_sm": [2, 8]},
            grid="multiprocessors * blocks_per_sm",
            block="256",
            shared_bytes="4 * 256",
            arguments="x, counts, N",
            zero=["counts"],
        )
    },
)
