"""Brings tensors into the forms that `ridgepoint.calls` takes, with a copy only where it must."""

import torch
from torch import Tensor

from ridgepoint.runtime.arrays import describe
from ridgepoint.runtime.checking import ALIGNMENT


def _copied(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def dense(tensor: Tensor) -> Tensor:
    is_usable = tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0
    return tensor if is_usable else _copied(tensor)


def rows(tensor: Tensor) -> Tensor:
    """Its rows may lie apart."""
    is_even = tensor.is_contiguous() or describe("", tensor).pitch is not None
    return tensor if is_even and tensor.data_ptr() % ALIGNMENT == 0 else _copied(tensor)


def row_chunks(matrix: Tensor) -> list[slice]:
    """Some millions of elements at a time keep the temporaries small, and still fill the card. A
    chunk has whole blocks of scales, and whole strips of packed weights."""
    step = max(1, (1 << 16) // matrix.shape[1]) * 128
    return [slice(first, first + step) for first in range(0, len(matrix), step)]


def as_matrix(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(0) if tensor.dim() == 1 else tensor


def require_one_device(**given: object) -> None:
    """With any tensor on meta, PyTorch runs an operator's fake, whose result is uninitialised."""
    (first, like), *others = given.items()
    for name, tensor in others:
        if isinstance(tensor, Tensor) and isinstance(like, Tensor) and tensor.device != like.device:
            raise ValueError(f"{name}: is on {tensor.device}, and {first} is on {like.device}")


def product_like(x: Tensor, w: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty((*x.shape[:-1], w.shape[0]), dtype=dtype)


def as_fp8(tensor: Tensor) -> Tensor:
    """Bytes stand for e4m3, since much of PyTorch cannot work with its FP8 types."""
    return tensor.view(torch.float8_e4m3fn) if tensor.dtype == torch.uint8 else tensor


def as_type(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """As `to`, which takes a microsecond even where it does nothing."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def autocast(tensor: Tensor) -> Tensor:
    """The tensor as autocast would give it to a matrix product."""
    kind = "cuda" if tensor.is_cuda else tensor.device.type
    is_enabled = kind != "meta" and torch.is_autocast_enabled(kind)
    return tensor.to(torch.get_autocast_dtype(kind)) if is_enabled else tensor
