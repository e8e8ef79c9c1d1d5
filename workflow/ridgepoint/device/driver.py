"""Calls into the CUDA driver through cuda-bindings."""

from typing import Any

from cuda.bindings import driver as cuda

from ridgepoint.device.base import DeviceFault

__all__ = ["checked", "cuda"]


def checked(answer: tuple[Any, ...]) -> Any:
    """Raises if the driver returned an error. Otherwise returns the value after the status, or a
    list if there are several."""
    code, *values = answer
    if code != cuda.CUresult.CUDA_SUCCESS:
        raise DeviceFault(f"{cuda.cuGetErrorString(code)[1].decode()} ({code.name})")
    return values[0] if len(values) == 1 else values
