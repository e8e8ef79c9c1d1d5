"""What the peers that run on PyTorch share."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ridgepoint.plan.buffers import ITEM_BYTES
from ridgepoint.plan.launch import Binding, Foreign, Program
from ridgepoint.plan.operation import Package

TORCH = Package("torch", "pip install torch==2.11.0")
_TYPES = {
    "e4m3": "float8_e4m3fn",
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
    "i64": "int64",
}


def _tensor(binding: Binding, name: str) -> Any:
    """On the buffer's own memory."""
    import torch

    buffer = binding.buffers[name]
    interface = {"shape": buffer.shape, "typestr": f"<i{ITEM_BYTES[buffer.dtype]}", "version": 2}
    interface["data"] = (binding.addresses[name], False)
    whole_numbers = torch.as_tensor(
        SimpleNamespace(__cuda_array_interface__=interface), device="cuda"
    )
    return whole_numbers.view(getattr(torch, _TYPES[buffer.dtype]))


def torch_program(
    function: Callable[..., object],
    *names: str,
    allow_overlap: Callable[[bool], None] | None = None,
) -> Program:
    """Calls `function` with these buffers as tensors, on the pipeline's stream."""

    def bind(binding: Binding) -> Callable[[], None]:
        import torch

        tensors = [_tensor(binding, name) for name in names]
        stream = torch.cuda.ExternalStream(binding.stream)

        def call() -> None:
            if allow_overlap:
                allow_overlap(binding.chained)
            with torch.cuda.stream(stream):
                function(*tensors)

        return call

    return Program((Foreign(bind),))
