"""y = x * gain. Change the reference and the kernel together: docs/own_kernels.md has the rest."""

from ridgepoint.api import Array, Kernel, Operation


def reference(x, gain):
    """Its arguments are named after operands, and come as FP64 arrays."""
    return x * gain


OPERATION = Operation(
    dimensions=["M", "N"],
    operands={
        "x": Array(shape="M, N", dtype="fp32"),
        "gain": Array(shape="N", dtype="fp32", role="constant"),
        "y": Array(shape="M, N", dtype="fp32", role="output"),
    },
    reference=reference,
    by_rows=["x"],  # A row of y needs only that row of x, so large shapes are checked in chunks.
    flops="M * N",
    tolerance=1e-6,
    edge_shapes=[(1, 1), (3, 37), (5, 2051)],
    kernels={
        "block_per_row": Kernel(
            source="kernel.cu",
            parameters={"block_size": [128, 256, 512, 1024]},
            grid="M",
            block="block_size",
            arguments="x, gain, y, N",
        ),
    },
)
