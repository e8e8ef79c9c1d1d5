"""Wraps buffers as NumPy arrays or PyTorch tensors, without copying."""

import math
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from ridgepoint.errors import UserError
from ridgepoint.spec.buffers import ITEM_BYTES, TYPE_NAMES, Buffer
from ridgepoint.spec.launch import Binding
from ridgepoint.spec.variant import Package

TORCH = Package("torch", "pip install torch==2.11.0")
_KINDS = {"bool": "b", "fp16": "f", "fp32": "f", "fp64": "f"} | {
    f"i{bits}": "i" for bits in (8, 16, 32, 64)
}


def plain_array(binding: Binding, name: str, kind: str = "") -> Any:
    """A NumPy array; or on a GPU, an object with the CUDA array interface, which CuPy, Numba and
    PyCUDA accept.

    Neither interface has FP8 or bf16, so those types appear as unsigned integers.
    """
    buffer = binding.buffers[name]
    typestr = f"<{kind or _KINDS.get(buffer.dtype, 'u')}{ITEM_BYTES[buffer.dtype]}"
    interface = {"shape": buffer.shape, "typestr": typestr, "version": 2}
    interface["data"] = (binding.addresses[name], False)
    if binding.on_card:
        return SimpleNamespace(__cuda_array_interface__=interface)
    import numpy as np

    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))


def torch_tensor(binding: Binding, name: str) -> Any:
    import torch

    device = "cuda" if binding.on_card else "cpu"
    whole_numbers = torch.as_tensor(plain_array(binding, name, "i"), device=device)
    return whole_numbers.view(getattr(torch, TYPE_NAMES[binding.buffers[name].dtype]))


def on_stream(binding: Binding, uses_torch: bool) -> AbstractContextManager[Any]:
    """Makes the pipeline's stream the current one of PyTorch, and therefore of Triton."""
    if not (uses_torch and binding.on_card):
        return nullcontext()
    import torch

    context: AbstractContextManager[Any]
    context = torch.cuda.stream(torch.cuda.ExternalStream(binding.stream))
    return context


def address_of(result: Any, buffer: Buffer, on_card: bool) -> int:
    """The address of an array that a function returned. It must be laid out as `buffer` is, or a
    lazy view could leave part of the work to the untimed copy."""
    if hasattr(result, "data_ptr"):
        address, shape, item = result.data_ptr(), result.shape, result.element_size()
        fits = result.is_contiguous() and result.is_cuda == on_card
    elif found := getattr(
        result, "__cuda_array_interface__" if on_card else "__array_interface__", None
    ):
        address, shape, item = found["data"][0], found["shape"], int(found["typestr"][2:])
        fits = not found.get("strides")
    else:
        raise UserError(f"returned a {type(result).__name__} as {buffer.name}, not an array")
    shape = buffer.shape if math.prod(shape) == buffer.count == 1 else shape
    if not fits or (tuple(shape), item) != (buffer.shape, ITEM_BYTES[buffer.dtype]):
        raise UserError(
            f"returned {tuple(shape)} values of {item} bytes as {buffer.name}, which should be "
            f"{buffer.shape} of {buffer.dtype}, contiguous and on the operands' device"
        )
    return int(address)
