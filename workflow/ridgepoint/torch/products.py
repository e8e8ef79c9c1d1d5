"""The matrix products and quantising, as custom operators."""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ridgepoint import calls
from ridgepoint.calls import signatures
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.operators import operator
from ridgepoint.torch.siblings import merge_when_compiled
from ridgepoint.torch.tensors import as_matrix, dense, product_like, require_one_device, rows
from ridgepoint_kernels.common.scales import scale_shape

FP8 = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2"}


def _flat(tensor: Tensor) -> Tensor:
    return as_matrix(tensor).flatten(0, -2)


@custom_op("ridgepoint::quantise_fp8", mutates_args=())
def quantise_fp8(
    wide: Tensor,
    scaling: str = "tensor",
    is_weight: bool = False,
    dtype: torch.dtype = torch.float8_e4m3fn,
) -> tuple[Tensor, Tensor]:
    quantise: Any = calls.quantise_weights if is_weight else calls.quantise_activations
    values, scales = quantise(
        context_of(wide), rows(as_matrix(wide)), scaling=scaling, dtype=FP8.get(dtype, dtype)
    )
    return values.view(wide.shape), scales


@quantise_fp8.register_fake
def _(
    wide: Tensor,
    scaling: str = "tensor",
    is_weight: bool = False,
    dtype: torch.dtype = torch.float8_e4m3fn,
) -> tuple[Tensor, Tensor]:
    shape = scale_shape(_flat(wide).shape[0], wide.shape[-1], scaling, is_weight)
    return wide.new_empty(wide.shape, dtype=dtype), wide.new_empty(shape, dtype=torch.float32)


@operator(signatures.gemm_fp8, strided=("x", "w"), fp8=("x", "w"), as_given=("x_scale", "w_scale"))
def gemm_fp8(
    x: Tensor,
    w: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    bias: Tensor | None = None,
    scaling: str = "tensor",
    dtype: torch.dtype = torch.bfloat16,
    fast_accumulation: bool = False,
) -> Tensor:
    return product_like(x, w, dtype)


@operator(signatures.linear_fp8, strided=("wide", "w"), fp8=("w",))
def linear_fp8(
    wide: Tensor,
    w: Tensor,
    w_scale: Tensor,
    input_scale: Tensor | None,
    bias: Tensor | None,
    scaling: str,
    calibration: str,
) -> Tensor:
    merge_when_compiled(wide)
    return product_like(wide, w, torch.float16 if wide.dtype == torch.float16 else torch.bfloat16)


def _gemm_like(x: Tensor, w: Tensor, bias: Tensor | None = None, layout: str = "nt") -> Tensor:
    require_one_device(x=x, w=w, bias=bias)
    leading = (*x.shape[:-2], x.shape[-1]) if layout.startswith("t") else x.shape[:-1]
    return x.new_empty((*leading, w.shape[-2 if layout.endswith("t") else -1]))


@custom_op("ridgepoint::gemm", mutates_args=())
def gemm(x: Tensor, w: Tensor, bias: Tensor | None = None, layout: str = "nt") -> Tensor:
    y = _gemm_like(x, w, bias, layout)
    # K is zero, as in the weights' gradient of no rows.
    if x.shape[-2 if layout.startswith("t") else -1] == 0:
        return y.zero_() if bias is None else y.copy_(bias)
    multiply: Any = calls.gemm
    multiply(
        context_of(x),
        rows(x),
        rows(w),
        y,
        bias=bias if bias is None else dense(bias),
        layout=layout,
    )
    return y


gemm.register_fake(_gemm_like)


def _save_for_gemm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, w, _, ctx.layout = inputs
    ctx.save_for_backward(x, w)


def _gemm_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x, w), (x_layout, w_layout), wants = (
        ctx.saved_tensors,
        ctx.layout,
        (*ctx.needs_input_grad, False),
    )
    other = {"n": "t", "t": "n"}
    dx = dw = None
    if wants[0]:
        dx = (
            gemm(w, dy, None, w_layout + "t")
            if x_layout == "t"
            else gemm(dy, w, None, "n" + other[w_layout])
        )
    if wants[1]:
        x, rest = (_flat(x), _flat(dy)) if w.dim() == 2 else (x, dy)
        dw = (
            gemm(rest, x, None, "t" + x_layout)
            if w_layout == "t"
            else gemm(x, rest, None, other[x_layout] + "n")
        )
    return dx, dw, _flat(dy).sum(0) if wants[2] else None, None


gemm.register_autograd(_gemm_backward, setup_context=_save_for_gemm)


@operator(signatures.LORA, strided=("x",))
def lora(
    x: Tensor, w: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    return product_like(x, w)


def _save_for_lora(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, _, ctx.alpha = inputs
    ctx.save_for_backward(*tensors)


def _lora_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (given, w, a, b), wants = ctx.saved_tensors, (*ctx.needs_input_grad, False)
    x, dy = _flat(given), _flat(dy)
    dxa = ctx.alpha * (dy @ b)
    return (
        torch.addmm(dxa @ a, dy, w).view(given.shape) if wants[0] else None,
        dy.T @ x if wants[1] else None,
        dxa.T @ x if wants[2] else None,
        ctx.alpha * (dy.T @ (x @ a.T)) if wants[3] else None,
        dy.sum(0) if wants[4] else None,
        None,
    )


lora.op.register_autograd(_lora_backward, setup_context=_save_for_lora)
