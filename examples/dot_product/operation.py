"""A dot product, with a scalar result, from two kernels behind a host launcher."""

from ridgepoint.api import Array, Kernel, Operation

OPERATION = Operation(
    dimensions=["N"],
    operands={"x": Array(shape="N"), "y": Array(shape="N"), "dot": Array(shape="1", role="output")},
    reference=lambda x, y: x @ y,
    flops="2 * N",
    kernels={
        "two_passes": Kernel(
            source="kernel.cu",
            launcher="dot_product<threads>",
            parameters={"threads": [128, 512]},
            workspace={"parts": {"shape": "1024"}},
            arguments="x, y, dot, parts, N, stream",
        )
    },
)
