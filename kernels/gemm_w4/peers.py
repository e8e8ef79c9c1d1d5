"""Humming, on weights that it has repacked itself. PyTorch's kernel is in int4pack.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ridgepoint.catalog.arrays import on_stream, torch_tensor
from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Binding, ExternalCall, Program
from ridgepoint.spec.variant import Package, Variant

from ..common import epilogue, stack
from .problem import operands

Tensors = Mapping[str, Any]


def _layer(given: Tensors, group: int, dtype: Any) -> Any:
    import torch
    from humming.layer import HummingLayer

    tensors = {"weight": given["w"].view(torch.int32), "weight_scale": given["scales"]}
    if "zeros" in given:
        zeros = given["zeros"].T  # Humming takes the zero points eight rows to a word.
        pairs = (zeros[:, ::2] | zeros[:, 1::2] << 4).contiguous()
        tensors["zero_point"] = pairs.view(torch.int32).T
    if "bias" in given:
        tensors["bias"] = given["bias"]
    layer = HummingLayer(
        shape_n=len(given["w"]),
        shape_k=2 * given["w"].shape[1],
        weight_config={"dtype": "int4", "group_size": group, "has_zero_point": "zeros" in given},
        has_bias="bias" in given,
        torch_dtype=dtype,
    ).cuda()
    layer.load_from_tensors(tensors)
    layer.transform()
    return layer


def humming_step(
    group: int,
    x: str,
    y: str,
    matrices: Mapping[str, Sequence[str]],
    alternate: bool = False,
    overlaps: bool = False,
) -> ExternalCall:
    """`matrices` has the buffers that make up w, the scales, and any zeros and bias. Their rows
    follow one another, or `alternate`. A step that `overlaps` follows a launch of the same call."""

    def joined(binding: Binding, names: Sequence[str]) -> Any:
        import torch

        parts = [torch_tensor(binding, name) for name in names]
        return torch.stack(parts, 1).flatten(0, 1) if alternate else torch.cat(parts)

    def bind(binding: Binding) -> Callable[[], None]:
        from humming.tune import get_heuristics_config

        source, result = torch_tensor(binding, x), torch_tensor(binding, y)
        if (key := ("humming", binding.addresses[matrices["w"][0]])) not in binding.kept:
            with on_stream(binding, uses_torch=True):
                given = {kind: joined(binding, names) for kind, names in matrices.items()}
                binding.kept[key] = _layer(given, group, source.dtype)
        layer = binding.kept[key]
        tuning = get_heuristics_config(layer.humming_config, shape_m=len(source))
        tuning = tuning | {"use_pdl": binding.chained or overlaps}

        def call() -> None:
            with on_stream(binding, uses_torch=True):
                layer(source, outputs=result, tuning_config=tuning)

        return call

    uses = (x, y, *(name for names in matrices.values() for name in names))
    return ExternalCall(bind, prepares=True, name="Humming", uses=uses)


def humming(case: Case, params: Params, card: Card) -> Program:
    """It may round the parts of a split sum to the output's type."""
    case.require_multiple(128, "N", "K")
    matrices = {each.name: [each.name] for each in operands(case) if each.is_streamed}
    step = humming_step(int(case.options["group"]), "x", "y", matrices)
    return Program((step,), accuracy="rounded_parts")


def takes(options: Params, params: Params) -> None:
    epilogue.require_at_most_a_bias(options)
    stack.require_one_matrix(options)
    require(not options["fp16_scales"], "is set up for scales of x's type only")


HUMMING = Variant(
    "humming",
    None,
    humming,
    kind="peer",
    takes=takes,
    package=Package("humming-kernels", "pip install humming-kernels==0.1.21.post1"),
)
