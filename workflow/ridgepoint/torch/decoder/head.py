"""The end of a step: the last norm, the head and the argmax, as a chain of our kernels."""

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

MOST_ROWS = 64  # Up to this, our GEMM is faster than cuBLAS for a matrix as wide as a head.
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


# These two read their weights before the kernel ahead of them has ended: no step writes those.
def _norm(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    return replace(_NORM(resolver, arrays, keywords, changing=()), is_settled=True)


def _product(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    found = GEMM(resolver, arrays, keywords, "tma_wgmma", changing=(), starts_early=True)
    return replace(found, is_settled=True)


def _is_on_hopper(x: Tensor) -> bool:
    return x.is_cuda and context_of(x).card.arch == "sm_90a"


def on_our_kernels(norm: nn.Module, head: nn.Module, x: Tensor) -> Tensor:
    """The head's weights start to load while the last layer still runs."""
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
    """Of each row. torch.argmax is slow for a large vocabulary."""
    if not (_is_on_hopper(values) and values.is_contiguous() and values.element_size() <= 4):
        return torch.argmax(values, -1, out=out)
    context_of(values).calls.call(ARGMAX, {"values": values, "places": out}, {"chained": True})
    return out
