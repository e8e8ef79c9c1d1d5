"""Cross-entropy, standing in for PyTorch's.

The forward pass only reads the logits. The backward pass reads them again and writes the gradient,
with each row's factor applied before it is rounded. So nothing is kept between the two but the
logits themselves.
"""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ridgepoint import calls
from ridgepoint.runtime.checking import ALIGNMENT, one_of
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.tensors import dense, rows

REDUCTIONS = ("mean", "sum", "none")


@custom_op("ridgepoint::cross_entropy", mutates_args=())
def row_losses(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float = 0.0,
) -> Tensor:
    return calls.cross_entropy(
        context_of(logits),
        rows(logits),
        targets.contiguous(),
        None,
        logits.new_empty(logits.shape[:-1], dtype=torch.float32),
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        softcap=softcap,
    )


@row_losses.register_fake
def _(logits: Tensor, *rest: Any) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.float32)


def poisoned(dlosses: Tensor, targets: Tensor, classes: int, ignore_index: int) -> Tensor:
    """NaN for each target that is out of range, so that no optimiser steps on its gradient."""
    is_valid = (targets.clamp(0, classes - 1) == targets) | (targets == ignore_index)
    return dlosses.where(is_valid, torch.nan).contiguous()


@custom_op("ridgepoint::cross_entropy_gradient", mutates_args=())
def gradient(
    logits: Tensor,
    targets: Tensor,
    dlosses: Tensor,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float = 0.0,
) -> Tensor:
    dlogits, given = logits.new_empty(logits.shape), rows(logits)
    # The kernel needs each row of the two to be aligned alike.
    gap = (given.stride(-2) - given.shape[-1]) * given.element_size()
    calls.cross_entropy(
        context_of(logits),
        given if given.dim() == 2 and gap % ALIGNMENT == 0 else dense(given),
        targets.contiguous(),
        poisoned(dlosses, targets, logits.shape[-1], ignore_index),
        logits.new_empty(logits.shape[:-1], dtype=torch.float32),
        dlogits=dlogits,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        softcap=softcap,
    )
    return dlogits


@gradient.register_fake
def _(logits: Tensor, *rest: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    logits, targets, *ctx.options = inputs
    ctx.save_for_backward(logits, targets)


def _backward(ctx: Any, dlosses: Tensor) -> tuple[Tensor | None, ...]:
    return gradient(*ctx.saved_tensors, dlosses, *ctx.options), None, None, None, None


row_losses.register_autograd(_backward, setup_context=_save)


@custom_op("ridgepoint::cross_entropy_backward", mutates_args=("dlogits",))
def add_gradient(dlogits: Tensor, probs: Tensor, targets: Tensor, dlosses: Tensor) -> None:
    per_row = (targets.contiguous(), dlosses.contiguous())
    calls.cross_entropy_backward(context_of(dlogits), dlogits, rows(probs), *per_row)


def require_indices(target: Tensor, shape: tuple[int, ...], reduction: str) -> None:
    one_of("reduction", reduction, REDUCTIONS)
    if target.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"target: has the dtype {target.dtype}, and should hold class indices")
    if target.shape != shape:
        raise ValueError(
            f"target: has the shape {tuple(target.shape)}, and should have {tuple(shape)}"
        )


def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
) -> Tensor:
    """As torch.nn.functional.cross_entropy with class indices: the classes are along dimension 1.
    With `softcap` c, each logit z first becomes c tanh(z / c)."""
    logits = input.movedim(1, -1) if input.dim() > 1 else input
    require_indices(target, logits.shape[:-1], reduction)
    flat = (logits.reshape(-1, logits.shape[-1]), target.reshape(-1))
    losses = row_losses(*flat, ignore_index, label_smoothing, softcap or 0.0).view(target.shape)
    if reduction != "none":
        losses = losses.sum()
    if reduction == "mean":
        losses = losses / (target != ignore_index).sum()
    return losses if torch.is_autocast_enabled(input.device.type) else losses.to(input.dtype)
