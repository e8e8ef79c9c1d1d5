"""What the peers that run on PyTorch share."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from ridgepoint.catalog.arrays import TORCH, on_stream, torch_tensor
from ridgepoint.spec.launch import Binding, ExternalCall, Program

__all__ = ["TORCH", "compiled", "torch_program", "torch_step"]


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each shape is compiled for itself, and one process may meet many."""
    import torch
    from torch._inductor import config as inductor

    limits = torch._dynamo.config
    limits.recompile_limit = limits.accumulated_recompile_limit = 1 << 20
    # Inductor would start a process for each core, for the few kernels of one function.
    inductor.compile_threads = 1
    # A check may share the card, and a race must not inherit the tuning that it timed there.
    inductor.autotune_local_cache = False
    made: Callable[..., Any] = torch.compile(function, fullgraph=True, dynamic=False)
    return made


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

    return Program((ExternalCall(bind, uses=names),))


def torch_step(name: str, function: Callable[..., object], *buffers: str | None) -> ExternalCall:
    """Makes a PyTorch function one step of a longer program. The function gets None for a buffer
    that is None."""
    present = [each for each in buffers if each]

    def call(*tensors: Any) -> None:
        function(*map(dict[str | None, Any](zip(present, tensors, strict=True)).get, buffers))

    (step,) = torch_program(call, *present).steps
    assert isinstance(step, ExternalCall)
    return replace(step, name=name)
