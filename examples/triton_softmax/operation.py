"""A Triton kernel as your own candidate, against PyTorch's softmax."""

from ridgepoint.api import Array, Function, Operation

OPERATION = Operation(
    dimensions=["M", "N"],
    operands={"x": Array(shape="M, N"), "y": Array(shape="M, N", role="output")},
    torch_reference=lambda x: x.softmax(-1),
    flops="4 * M * N",
    callables={
        "row_per_program": Function(
            function="kernel.py:softmax",
            kind="own",
            parameters={"num_warps": [2, 4, 8, 16]},
            on_cpu=True,
        )
    },
)
