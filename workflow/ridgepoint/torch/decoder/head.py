"""Turns the last layer's output into the next token: the final RMSNorm, lm_head and argmax."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ridgepoint.calls.signatures import GEMM
from ridgepoint.runtime.checking import DescribedArrays
from ridgepoint.runtime.signature import Resolved, Resolver, Signature
from ridgepoint.spec.case import Params
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.decoder import plain
from ridgepoint.torch.tensors import product_like
from ridgepoint_kernels.decoder_layer import argmax as argmax_kernel
from ridgepoint_kernels.decoder_layer import norm as norm_kernel

# lm_head is the model's last GEMM, which gives a logit for each token of the vocabulary. It runs on
# our kernel for up to MOST_ROWS sequences, and on PyTorch's matmul for more.
MOST_ROWS = 64
ARGMAX = Signature(
    argmax_kernel.OPERATION,
    lambda arrays, _: arrays["values"].shape,
    {"dtype": "values"},
    has_range=lambda case: False,
)
_NORM = Signature(
    norm_kernel.OPERATION,
    lambda arrays, _: arrays["x"].shape,
    {"dtype": "x"},
    has_range=lambda case: False,
)


# No kernel of a decode step writes the norm's gain or lm_head's weights. So _norm and _product
# let their kernels load those while the previous kernel is still running.
def _norm(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    return replace(_NORM(resolver, arrays, keywords, changing=()), is_settled=True)


def _product(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    found = GEMM(resolver, arrays, keywords, "tma_wgmma", changing=(), starts_early=True)
    return replace(found, is_settled=True)


def _is_on_hopper(x: Tensor) -> bool:
    return x.is_cuda and context_of(x).card.arch == "sm_90a"


def on_our_kernels(norm: nn.Module, head: nn.Module, x: Tensor) -> Tensor:
    """Returns head(norm(x)). Both kernels use programmatic dependent launch, so lm_head's weights
    start to load before the last layer has finished."""
    call = context_of(x).calls.call
    normal, logits = torch.empty_like(x), product_like(x, head.weight)
    keywords = {"chained": True, "epsilon": norm.variance_epsilon}
    call(_norm, {"x": x, "gain": norm.weight.detach(), "y": normal}, keywords, is_new=True)
    arrays = {"x": normal, "w": head.weight.detach(), "y": logits}
    call(_product, arrays, {"chained": True}, is_new=True)
    return logits


def logits_of(model: nn.Module, x: Tensor) -> Tensor:
    norm, head, x = model.model.norm, model.lm_head, x.to(model.dtype)
    if (
        _is_on_hopper(x)
        and not isinstance(norm, nn.Identity)
        and type(head) is nn.Linear
        and head.bias is None
        and head.weight.dtype == norm.weight.dtype == x.dtype
        and head.weight.data_ptr() % 16 == 0
        and x.element_size() == 2
        and len(x) <= MOST_ROWS
        and x.shape[1] % 8 == 0
        and x.shape[1] <= norm_kernel.WIDEST
    ):
        return on_our_kernels(norm, head, x)
    return head(plain.normalised(norm, x))


def argmax(values: Tensor, out: Tensor) -> Tensor:
    """Writes the index of each row's maximum to `out`. On Hopper our kernel does it, since
    torch.argmax is slow on rows as long as a vocabulary."""
    if not (_is_on_hopper(values) and values.is_contiguous() and values.element_size() <= 4):
        return torch.argmax(values, -1, out=out)
    context_of(values).calls.call(ARGMAX, {"values": values, "places": out}, {"chained": True})
    return out
