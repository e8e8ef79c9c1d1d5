"""The mean cross-entropy of the logits x[T,H] W[V,H]ᵀ, and its gradients for x and W, in bf16."""

from typing import Any

from ridgepoint.api import Function, Operation
from ridgepoint.spec.buffers import Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Case

# Our functions reach these through `ridgepoint.calls`, which compiles them by itself.
KERNELS = ["../cross_entropy/*.cu*", "scale.cu", "../include"]
# Autograd lets cuBLAS add up the parts of dx in 16 bits. This is dw's tolerance, for all outputs.
SPLIT_SUMS = 2.0**-4


def operands(case: Case) -> tuple[Buffer, ...]:
    """Every candidate rounds the logits and their gradient to 16 bits. A row of dw adds up those
    errors from all tokens, and is rounded again after each chunk."""
    (t, h, v), dtype = case.shape.values(), "bf16"
    return (
        Buffer("x", (t, h), dtype, Role.INPUT, Distribution(Law.NORMAL, 0, 1)),
        Buffer("w", (v, h), dtype, Role.CONSTANT, Distribution(Law.NORMAL, 0, h**-0.5)),
        Buffer("targets", (t,), "i64", Role.INPUT, Distribution(Law.INDICES, v, 0)),
        Buffer("loss", (1,), "fp32", Role.OUTPUT, tolerance=2.0**-9),
        Buffer("dx", (t, h), dtype, Role.OUTPUT, tolerance=2.0**-7),
        Buffer("dw", (v, h), dtype, Role.OUTPUT, tolerance=2.0**-4),
    )


def in_pytorch(x: Any, w: Any, targets: Any) -> tuple[Any, Any, Any]:
    import torch

    with torch.enable_grad():
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        loss = torch.nn.functional.cross_entropy((x @ w.T).float(), targets)
        dx, dw = torch.autograd.grad(loss, (x, w))
    return loss.detach().reshape(1), dx, dw


OPERATION = Operation(
    dimensions=["T", "H", "V"],
    operands=operands,
    flops="6 * T * H * V",
    roof="fp16",
    tokens="T",
    torch_reference=in_pytorch,
    edge_shapes=[(5, 24, 37), (130, 16, 200)],  # Less than a chunk, and just past one.
    callables={
        "whole": Function(
            function="functions.py:whole",
            kind="own",
            on_cpu=True,
            depends_on=KERNELS,
            tolerance=SPLIT_SUMS,
        ),
        "chunked": Function(
            function="functions.py:chunked",
            kind="own",
            parameters={"chunk_tokens": [0]},
            on_cpu=True,
            depends_on=KERNELS,
        ),
        "pytorch": Function(function="functions.py:pytorch", on_cpu=True, tolerance=SPLIT_SUMS),
        "torch_compile": Function(function="functions.py:torch_compile"),
    },
)
