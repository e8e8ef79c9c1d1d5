"""What the peers that run on PyTorch share."""

from collections.abc import Callable

from ridgepoint.catalog.arrays import TORCH, on_stream, torch_tensor
from ridgepoint.spec.launch import Binding, Foreign, Program

__all__ = ["TORCH", "torch_program"]


def torch_program(
    function: Callable[..., object],
    *names: str,
    allow_overlap: Callable[[bool], None] | None = None,
) -> Program:
    """Calls `function` with these buffers as tensors, on the pipeline's stream."""

    def bind(binding: Binding) -> Callable[[], None]:
        tensors = [torch_tensor(binding, name) for name in names]

        def call() -> None:
            if allow_overlap:
                allow_overlap(binding.chained)
            with on_stream(binding, uses_torch=True):
                function(*tensors)

        return call

    return Program((Foreign(bind),))
