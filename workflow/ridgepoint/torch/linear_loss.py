"""The projection to the vocabulary and the loss together, a chunk of tokens at a time.

Each chunk's logits become their gradient in place, and are multiplied out at once. Where the losses
are added up, that happens in the forward pass, and the backward pass only scales the gradients.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ridgepoint import calls
from ridgepoint.calls.losses import scale
from ridgepoint.spec.launch import ceil_div, round_up
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.loss import poisoned, require_indices
from ridgepoint.torch.tensors import autocast, dense, require_one_device

CHUNK_BYTES = 448 << 20
TILE = 128  # A chunk's rows, and the pitch of its logits, are multiples of this.


def _chunk_rows(x: Tensor, w: Tensor, chunk_tokens: int) -> int:
    """By default as many groups of four tiles as CHUNK_BYTES hold, for two chunks at least."""
    tiles = max(1, CHUNK_BYTES // (len(w) * w.element_size()) // TILE)
    most = (tiles // 4 * 4 or tiles) * TILE
    return chunk_tokens or min(most, round_up(ceil_div(max(1, len(x)), 2), TILE))


def _parts(classes: int) -> list[slice]:
    """cuBLAS's fast kernels need a number of classes that is a multiple of 8, and not only such a
    pitch. Any that are left over get products of their own."""
    most = classes // 8 * 8
    return [slice(a, b) for a, b in ((0, most), (most, classes)) if a < b]


def _in_fp32(a: Tensor, b: Tensor) -> Tensor:
    """cuBLAS may add the parts of a split sum in the result's type. In 16 bits, the target's term
    would swallow all the others."""
    return torch.mm(a, b, out_dtype=torch.float32) if a.is_cuda else a.float() @ b.float()


@custom_op("ridgepoint::linear_cross_entropy_and_gradients", mutates_args=())
def with_gradients(
    x: Tensor,
    w: Tensor,
    targets: Tensor,
    dlosses: Tensor,
    wants_dx: bool,
    wants_dw: bool,
    ignore_index: int,
    label_smoothing: float,
    softcap: float,
    chunk_tokens: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's loss, and the gradients of x and w. One that is not wanted has no rows."""
    losses, dx, dw = _results(x, w, targets, dlosses, wants_dx, wants_dw)
    step, context = _chunk_rows(x, w, chunk_tokens), context_of(x)
    room = x.new_empty((min(step, len(x)), round_up(len(w), TILE)))[:, : len(w)]
    targets, parts = targets.contiguous(), _parts(len(w))
    if wants_dx or wants_dw:
        dlosses = poisoned(dlosses, targets, len(w), ignore_index)
    for first in range(0, len(x), step):
        chunk = slice(first, first + step)
        logits = room[: len(x) - first]
        for part in parts:
            torch.mm(x[chunk], w[part].T, out=logits[:, part])
        calls.cross_entropy(
            context,
            logits,
            targets[chunk],
            dlosses[chunk] if wants_dx or wants_dw else None,
            losses[chunk],
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            softcap=softcap,
        )
        if wants_dx:
            dx[chunk] = reduce(Tensor.add_, (_in_fp32(logits[:, part], w[part]) for part in parts))
        for part in parts if wants_dw else ():  # A beta of 0 reads nothing.
            dw[part].addmm_(logits[:, part].T, x[chunk], beta=min(first, 1))
    return losses, dx, dw if len(x) else dw.zero_()


@with_gradients.register_fake
def _results(
    x: Tensor,
    w: Tensor,
    targets: Tensor,
    dlosses: Tensor,
    wants_dx: bool,
    wants_dw: bool,
    *rest: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    require_one_device(input=x, weight=w, target=targets)
    dx, dw = x.new_empty(x.shape if wants_dx else 0), w.new_empty(w.shape if wants_dw else 0)
    return x.new_empty(x.shape[0], dtype=torch.float32), dx, dw


@custom_op("ridgepoint::linear_cross_entropy", mutates_args=())
def reduced(
    x: Tensor,
    w: Tensor,
    targets: Tensor,
    share: Tensor,
    is_summed: bool,
    wants_dx: bool,
    wants_dw: bool,
    ignore_index: int,
    label_smoothing: float,
    softcap: float,
    chunk_tokens: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The losses or their sum, times `share`; and for the backward pass, that sum's gradients."""
    wants = (is_summed and wants_dx, is_summed and wants_dw)
    options = (ignore_index, label_smoothing, softcap, chunk_tokens)
    losses, dx, dw = with_gradients(x, w, targets, share.expand(len(x)), *wants, *options)
    return share * (losses.sum() if is_summed else losses), dx, dw


@reduced.register_fake
def _(
    x: Tensor,
    w: Tensor,
    targets: Tensor,
    share: Tensor,
    is_summed: bool,
    wants_dx: bool,
    wants_dw: bool,
    *rest: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    losses, dx, dw = _results(
        x, w, targets, targets, is_summed and wants_dx, is_summed and wants_dw
    )
    return losses.new_empty(()) if is_summed else losses, dx, dw


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, w, targets, share, is_summed, wants_dx, wants_dw, *ctx.options = inputs
    ctx.has_gradients = is_summed and (wants_dx, wants_dw) == (x.requires_grad, w.requires_grad)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # Zeros as large as w would be made, and never read.
    ctx.save_for_backward(*output if ctx.has_gradients else (output[0], x, w, targets, share))


class _Final(torch.autograd.Function):
    """Puts a gradient in the graph of its loss, only to refuse a second derivative. The kernels'
    gradients have no graph, so that derivative would lack their terms."""

    @staticmethod
    def forward(gradient: Tensor, loss: Tensor) -> Tensor:
        return gradient.view_as(gradient)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """It keeps nothing."""

    @staticmethod
    def backward(ctx: Any, unused: Tensor) -> None:
        raise RuntimeError("linear_cross_entropy has no second derivative. Use PyTorch's loss.")


@custom_op("ridgepoint::scale_gradient", mutates_args=("gradient",))
def scale_gradient(gradient: Tensor, factor: Tensor) -> None:
    scale(context_of(gradient), gradient, factor.reshape(1))


def _scaled(gradient: Tensor, factor: Tensor) -> Tensor:
    """A copy would be as large as w. A compiler avoids it by itself, and traces with a subclass."""
    if type(gradient) is Tensor and not torch.is_grad_enabled():
        scale_gradient(gradient := dense(gradient), factor)
        return gradient
    factor = factor.reshape((1,) * gradient.dim())  # With no dimensions, it would be rounded first.
    return (gradient * factor).to(gradient.dtype)


def _backward(ctx: Any, dloss: Tensor, *unused: None) -> tuple[Tensor | None, ...]:
    wants, (loss, *saved) = ctx.needs_input_grad[:2], ctx.saved_tensors
    if ctx.has_gradients:
        gradients = [_scaled(each, dloss) for each in saved]
    else:
        x, w, targets, share = saved
        dlosses = (share * dloss).expand(targets.shape)
        gradients = with_gradients(x, w, targets, dlosses, *wants, *ctx.options)[1:]
    if torch.is_grad_enabled():
        gradients = [_Final.apply(each, loss) for each in gradients]
    dx, dw = (each if is_wanted else None for each, is_wanted in zip(gradients, wants, strict=True))
    return dx, dw, *[None] * 9


reduced.register_autograd(_backward, setup_context=_save)


def linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    chunk_tokens: int | None = None,
) -> Tensor:
    """The cross-entropy of the logits `input @ weight.T`, in FP32, without holding them all."""
    require_indices(target, input.shape[:-1], reduction)
    if weight.shape[1:] != input.shape[-1:]:
        wanted = f"(classes, {input.shape[-1]})"
        raise ValueError(f"weight: has the shape {tuple(weight.shape)}, and should have {wanted}")
    if chunk_tokens is not None and chunk_tokens < 1:
        raise ValueError(f"chunk_tokens: found {chunk_tokens}, which should be 1 or more")
    x, w = autocast(input).reshape(-1, input.shape[-1]), autocast(weight)
    wants = (torch.is_grad_enabled() and each.requires_grad for each in (x, w))
    options = (ignore_index, label_smoothing, softcap or 0.0, chunk_tokens or 0)
    one = x.new_ones((), dtype=torch.float32)
    share = one / (target != ignore_index).sum().clamp(min=1) if reduction == "mean" else one
    # With the share applied early, a plain backward pass has nothing to scale. But in fp16 a mean's
    # gradients would underflow before a loss scale could raise them.
    early, late = (one, share) if x.dtype == torch.float16 else (share, one)
    loss, _, _ = reduced(x, w, target.reshape(-1), early, reduction != "none", *wants, *options)
    return (late * loss).view(target.shape if reduction == "none" else ())
