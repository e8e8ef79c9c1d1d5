"""Humming, on weights that it has repacked itself. PyTorch's kernel is in int4pack.py."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ridgepoint.catalog.arrays import on_stream, torch_tensor
from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Binding, Foreign, Program
from ridgepoint.spec.variant import Package, Variant

from ..common import epilogue
from .problem import sizes


def _layer(case: Case, binding: Binding) -> Any:
    import torch
    from humming.layer import HummingLayer

    tensor, options, (_, n, k) = partial(torch_tensor, binding), case.options, sizes(case)
    tensors = {"weight": tensor("w").view(torch.int32), "weight_scale": tensor("scales")}
    if options["zero_points"]:
        zeros = tensor("zeros").T  # It takes them eight rows to a word.
        pairs = (zeros[:, ::2] | zeros[:, 1::2] << 4).contiguous()
        tensors["zero_point"] = pairs.view(torch.int32).T
    if options["has_bias"]:
        tensors["bias"] = tensor("bias")
    config = {"dtype": "int4", "group_size": options["group"]}
    layer = HummingLayer(
        shape_n=n,
        shape_k=k,
        weight_config=config | {"has_zero_point": options["zero_points"]},
        has_bias=bool(options["has_bias"]),
        torch_dtype=tensor("x").dtype,
    ).cuda()
    layer.load_from_tensors(tensors)
    layer.transform()
    return layer


def _bind(case: Case, binding: Binding) -> Callable[[], None]:
    from humming.tune import get_heuristics_config

    if (key := ("humming", binding.addresses["w"])) not in binding.kept:
        with on_stream(binding, uses_torch=True):
            binding.kept[key] = _layer(case, binding)
    layer, x, y = binding.kept[key], torch_tensor(binding, "x"), torch_tensor(binding, "y")
    tuning = get_heuristics_config(layer.humming_config, shape_m=len(x))
    tuning = tuning | {"use_pdl": binding.chained}

    def call() -> None:
        with on_stream(binding, uses_torch=True):
            layer(x, outputs=y, tuning_config=tuning)

    return call


def humming(case: Case, params: Params, card: Card) -> Program:
    """It may round the parts of a split sum to the output's type."""
    case.require_multiple(128, "N", "K")
    return Program((Foreign(partial(_bind, case), prepares=True),), accuracy="rounded_parts")


def takes(options: Params, params: Params) -> None:
    epilogue.require_at_most_a_bias(options)
    require(not options["fp16_scales"], "is set up for scales of x's type only")


HUMMING = Variant(
    "humming",
    None,
    humming,
    kind="peer",
    takes=takes,
    package=Package("humming-kernels", "pip install humming-kernels==0.1.21.post1"),
)
