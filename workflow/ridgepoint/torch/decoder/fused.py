"""Runs a transformer layer as one call of the decoder_layer operation, with no copy of weights."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from ridgepoint.calls.signatures import on_packed_weights
from ridgepoint.errors import require
from ridgepoint.runtime.checking import DescribedArrays
from ridgepoint.runtime.signature import Resolved, Resolver, Signature
from ridgepoint.spec.case import Params
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.decoder.families import window_of
from ridgepoint.torch.four_bits import W4Linear
from ridgepoint.torch.layers import Fp8Linear
from ridgepoint.torch.mlp import PROJECTIONS, Fp8Mlp, is_swiglu
from ridgepoint_kernels.paged_attention.problem import HEAD_SIZES

_ATTENTION_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")
_PACKED = (
    "qkv_w_packed",
    "qkv_w_packed_2",
    "qkv_w_packed_3",
    "output_w_packed",
    "up_w_packed",
    "up_w_packed_2",
    "down_w_packed",
)


def _signature(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    """Whatever writes a decoder's constants has ended before the first kernel of a step starts."""
    (sequences, hidden), cache = arrays["x"].shape, arrays["k_cache"]
    (pages, page, *heads), longest = cache.shape, arrays["rope"].rows
    sizes = (sequences, longest, hidden, keywords["I"], keywords["Hq"], *heads)
    signature = Signature(
        "decoder_layer",
        lambda *_: sizes,
        {"dtype": "x", "cache_dtype": "k_cache"},
        {"has_bias": "w_q_bias", "head_norm": "q_gain"},
        has_range=lambda case: False,
    )
    options, variant = {**keywords, "page": page, "pages": pages}, f"{keywords['format']}_chain"
    found = on_packed_weights(signature, variant, resolver, arrays, options, changing=())
    return replace(found, is_settled=True)


def _the_one(values: Any, what: str) -> Any:
    require(len(distinct := set(values)) == 1, f"has projections that differ in {what}")
    return distinct.pop()


def _in_fp8(layer: nn.Module, linears: list[Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    mlp = layer.mlp
    require(isinstance(mlp, Fp8Mlp), "has an MLP that is not fused")
    require({each.calibration for each in (*linears, mlp)} == {"none"}, "has fixed input scales")
    weights = {"mlp_gain": mlp.gain, "w_gate_up": mlp.w_gate_up, "w_down": mlp.w_down}
    weights |= {"w_gate_up_scale": mlp.gate_up_scale, "w_down_scale": mlp.down_scale}
    for name, linear in zip("qkvo", linears, strict=True):
        weights |= {f"w_{name}": linear.weight, f"w_{name}_scale": linear.weight_scale}
    scaling = _the_one((each.scaling.replace("channel", "row") for each in linears), "scaling")
    options = {"format": "fp8", "scaling": scaling, "mlp_scaling": mlp.scaling}
    return weights, options | {"I": mlp.intermediate_size}


def _in_four_bits(
    layer: nn.Module, linears: list[Any], dtype: torch.dtype
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    mlp_layers = [getattr(layer.mlp, name, None) for name in PROJECTIONS]
    require(all(isinstance(each, W4Linear) for each in mlp_layers), "has an MLP in another format")
    require(is_swiglu(layer), "has an MLP with a bias, another activation or an odd width")
    linears = [*linears, *mlp_layers]
    require(all(each.order is None for each in linears), "reorders its inputs")
    forms = ((each.group, each.zero_points, each.form.dtype) for each in linears)
    group, zero_points, scale_dtype = _the_one(forms, "groups, zero points or type")
    require(scale_dtype in (dtype, torch.float16), "has scales of bf16 in a model of fp16")
    weights = {name: each.weight for name, each in zip(_PACKED, linears, strict=True)}
    options = {"format": "w4", "group": group, "zero_points": zero_points}
    options |= {"fp16_scales": scale_dtype != dtype, "I": linears[-1].in_features}
    return weights | {"mlp_gain": layer.post_attention_layernorm.weight}, options


@dataclass(frozen=True)
class FusedLayer:
    weights: dict[str, Tensor]
    keywords: dict[str, Any]

    @classmethod
    def of(cls, layer: nn.Module, dtype: torch.dtype) -> Self:
        """Raises Unsupported with the rest of a sentence about the layer."""
        attention, norm = layer.self_attn, layer.input_layernorm
        linears = [getattr(attention, name) for name in _ATTENTION_PROJECTIONS]
        require(context_of(norm.weight).card.arch == "sm_90a", "is on a card that is no Hopper")
        require(attention.head_dim in HEAD_SIZES, "has heads of another size than 64, 128 or 256")
        kind = _the_one(map(type, linears), "format")
        require(kind in (Fp8Linear, W4Linear), "has projections that are not quantised")
        require(linears[-1].bias is None, "has a bias in its output projection")
        is_fp8 = kind is Fp8Linear
        weights, options = (
            _in_fp8(layer, linears) if is_fp8 else _in_four_bits(layer, linears, dtype)
        )
        weights["attention_gain"] = norm.weight
        if _the_one((each.bias is not None for each in linears[:3]), "bias"):
            weights |= {
                f"w_{name}_bias": each.bias for name, each in zip("qkv", linears, strict=False)
            }
        if hasattr(attention, "q_norm"):
            weights |= {"q_gain": attention.q_norm.weight, "k_gain": attention.k_norm.weight}
        options |= {"Hq": linears[0].out_features // attention.head_dim, "chained": True}
        options |= {"window": window_of(attention), "scale": attention.scaling}
        return cls(
            {n: w.detach() for n, w in weights.items()},
            options | {"epsilon": norm.variance_epsilon},
        )

    def constants(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """Gains and biases of another type are converted in each step, so that none is stale."""
        return {
            n: w.to(dtype) if n.endswith(("gain", "bias")) else w for n, w in self.weights.items()
        }

    def __call__(self, x: Tensor, operands: dict[str, Tensor]) -> Tensor:
        y = torch.empty_like(x)
        context_of(x).calls.call(
            _signature, {"x": x, **operands, "y": y}, self.keywords, is_new=True
        )
        return y
