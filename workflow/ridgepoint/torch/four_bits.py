"""gemm_w4 as an operator and a layer."""

from collections.abc import Callable
from typing import Any, Self

import ml_dtypes
import numpy as np
import torch
from torch import Tensor, nn
from torch.library import custom_op
from torch.utils.weak import WeakIdKeyDictionary

from ridgepoint import calls
from ridgepoint.calls.checking import one_of
from ridgepoint.spec.launch import ceil_div
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.tensors import as_matrix, dense, product_like, rows, vector

_TYPES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_promises = WeakIdKeyDictionary()


def _packed(tensor: Tensor) -> Any:
    """The tensor as Packed, for as long as PyTorch counts no change to it. It counts none for a
    tensor that was made in inference mode, so that is passed as it is."""
    if tensor.is_inference():
        return dense(tensor)
    state = (tensor._version, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
    if _promises.get(tensor, [None])[0] != state:
        # `data` shares the memory, but does not keep the key alive.
        _promises[tensor] = state, calls.Packed(dense(tensor.data))
    return _promises[tensor][1]


@custom_op("ridgepoint::gemm_w4", mutates_args=())
def gemm_w4(
    x: Tensor,
    w: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    bias: Tensor | None = None,
    group: int = 128,
) -> Tensor:
    y = product_like(x, w)
    multiply: Any = calls.gemm_w4
    operands = (rows(as_matrix(x)), _packed(w), _packed(scales), as_matrix(y))
    of_zeros = None if zeros is None else _packed(zeros)
    multiply(context_of(x), *operands, zeros=of_zeros, group=group, bias=vector(bias))
    return y


@gemm_w4.register_fake
def _(x: Tensor, w: Tensor, *operands: Any, **options: Any) -> Tensor:
    return product_like(x, w)


def _on_the_host(tensor: Tensor) -> Any:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


class W4Linear(nn.Module):
    """For inference. It holds two weights in each byte, and computes in the type of its scales."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        group: int = 128,
        zero_points: bool = False,
    ) -> None:
        super().__init__()
        if in_features % 2:
            raise ValueError(f"in_features: found {in_features}, which should be even")
        self.in_features, self.out_features = in_features, out_features
        self.group = one_of("group", group, (128, 64, 32))
        dtype = dtype if dtype in _TYPES else torch.bfloat16
        groups = (out_features, ceil_div(in_features, group))
        for name, shape, kind, is_held in (
            ("weight", (out_features, in_features // 2), torch.uint8, True),
            ("scales", groups, dtype, True),
            ("zeros", groups, torch.uint8, zero_points),
            ("bias", (out_features,), dtype, bias),
        ):
            with torch.inference_mode(False):  # See _packed.
                made = torch.zeros(shape, dtype=kind, device=device) if is_held else None
            self.register_buffer(name, made)

    @classmethod
    def _holding(cls, found: calls.W4Weights, bias: Tensor | None, device: Any) -> Self:
        dtype = getattr(torch, found.scales.dtype.name)
        sizes = (2 * found.w.shape[1], len(found.w), bias is not None)
        made = cls(*sizes, device, dtype, group=found.group, zero_points=found.zeros is not None)
        made.weight.copy_(torch.from_numpy(found.w))
        made.scales.copy_(torch.from_numpy(found.scales.astype(np.float32)))
        if found.zeros is not None:
            made.zeros.copy_(torch.from_numpy(found.zeros))
        if bias is not None:
            made.bias.copy_(bias.detach())
        return made

    @classmethod
    def from_linear(cls, linear: nn.Linear, *, group: Any = 128, zero_points: bool = False) -> Self:
        """Rounds to nearest, on the host."""
        w, options = linear.weight, {"group": group, "zero_points": zero_points}
        if w.is_meta:
            return cls(
                linear.in_features,
                linear.out_features,
                linear.bias is not None,
                w.device,
                w.dtype,
                **options,
            )
        dtype: Any = _TYPES.get(w.dtype, "bf16")
        found = calls.quantise_w4(_on_the_host(w), dtype=dtype, **options)
        return cls._holding(found, linear.bias, w.device)

    @classmethod
    def from_gptq(
        cls,
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        g_idx: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        checkpoint_format: Any = "gptq",
    ) -> Self:
        given = (t if t is None else _on_the_host(t) for t in (qweight, qzeros, scales, g_idx))
        found = calls.from_gptq(*given, checkpoint_format=checkpoint_format)
        return cls._holding(found, bias, qweight.device)

    @classmethod
    def from_awq(
        cls, qweight: Tensor, qzeros: Tensor, scales: Tensor, bias: Tensor | None = None
    ) -> Self:
        found = calls.from_awq(*map(_on_the_host, (qweight, qzeros, scales)))
        return cls._holding(found, bias, qweight.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A type that the kernel does not take leaves the scales and the bias in theirs."""

        def kept_narrow(tensor: Tensor) -> Tensor:
            found = fn(tensor)
            return found if found.dtype in _TYPES else found.to(tensor.dtype)

        with torch.inference_mode(False):
            super()._apply(kept_narrow, recurse)
        return self

    def forward(self, x: Tensor) -> Tensor:
        operands = (self.weight, self.scales, self.zeros, self.bias)
        return gemm_w4(x.to(self.scales.dtype), *operands, self.group).to(x.dtype)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        has = f"bias={self.bias is not None}, zero_points={self.zeros is not None}"
        return f"{sizes}, {has}, group={self.group}"
