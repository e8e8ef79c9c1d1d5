"""Calls into the CUDA driver through cuda-bindings."""

from typing import Any

from cuda.bindings import driver as cuda

from ridgepoint.device.base import DeviceFault

__all__ = ["checked", "cuda"]


def checked(answer: tuple[Any, ...]) -> Any:
    """Raises on an error code. Otherwise gives the one value after it, or all of them."""
    code, *values = answer
    if code != cuda.CUresult.CUDA_SUCCESS:
        raise DeviceFault(f"{cuda.cuGetErrorString(code)[1].decode()} ({code.name})")
    return values[0] if len(values) == 1 else values
