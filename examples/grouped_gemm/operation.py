"""A ragged grouped GEMM: expert e multiplies the tokens from offsets[e] up to offsets[e + 1]."""

from typing import Any

import numpy as np

from ridgepoint.api import Array, Kernel, Operation


def routed(rng: np.random.Generator, T: int, E: int) -> dict[str, Any]:
    return {"offsets": np.r_[0, np.sort(rng.integers(0, T + 1, E - 1)), T]}


def reference(x: Any, w: Any, offsets: Any) -> Any:
    return np.vstack([rows @ w[e].T for e, rows in enumerate(np.split(x, offsets[1:-1]))])


KERNEL = Kernel(
    source="kernel.cu", grid="T, ceil_div(N, 8)", block="32, 8", arguments="x, w, offsets, y, N, K"
)
OPERATION = Operation(
    dimensions=["T", "E", "N", "K"],
    operands={
        "x": Array(shape="T, K", dtype="bf16"),
        "w": Array(shape="E, N, K", dtype="bf16", role="constant"),
        "offsets": Array(shape="E + 1", dtype="i32"),
        "y": Array(shape="T, N", dtype="bf16", role="output"),
    },
    inputs={"routed": routed, "one expert": lambda T, E: {"offsets": [0] * E + [T]}},
    reference=reference,
    flops="2 * T * N * K",
    bytes_read=lambda offsets, N, K: {"w": 2 * N * K * np.count_nonzero(np.diff(offsets))},
    kernels={"warp_per_element": KERNEL},
)
