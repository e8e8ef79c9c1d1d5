"""The format of compressed-tensors, in which groups of layers have their own schemes."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ridgepoint.calls.four_bit_formats import as_bytes, in_order_of_groups, regrouped
from ridgepoint.calls.four_bit_weights import in_pairs, nibbles
from ridgepoint.torch.checkpoints.tensors import (
    BLOCK,
    Config,
    Stored,
    Written,
    as_words,
    on_the_host,
    read_fp8,
    require,
    written_fp8,
)
from ridgepoint.torch.four_bits import W4Linear
from ridgepoint.torch.layers import Fp8Linear
from ridgepoint.torch.replacing import is_conv1d

_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
# For each scaling of an Fp8Linear, the strategies of its weights and of its inputs.
_STRATEGIES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "row": ({"strategy": "channel"}, {"strategy": "token"}),
    "channel": ({"strategy": "channel"}, {"strategy": "tensor"}),
    "tensor": ({"strategy": "tensor"}, {"strategy": "tensor"}),
    "block": (
        {"strategy": "block", "block_structure": BLOCK},
        {"strategy": "group", "group_size": BLOCK[1]},
    ),
}


def _require_scheme(scheme: Config) -> None:
    weights, inputs = scheme["weights"], scheme.get("input_activations")
    require(scheme, "output_activations", None)
    kinds = [f"{each['type']}{each['num_bits']}" if each else None for each in (weights, inputs)]
    if kinds == ["int4", None]:
        require(weights, "strategy", "group", "channel")
        return
    if kinds not in (["float8", "float8"], ["float8", None]):
        raise ValueError(
            f"it has weights of {kinds[0]} with inputs of {kinds[1] or '16 bits'}. Only float8, "
            "and int4 with inputs of 16 bits, are taken"
        )
    require(weights, "symmetric", True)
    if require(weights, "strategy", "tensor", "channel", "block") == "block":
        require(weights, "block_structure", BLOCK, "128x128")
    if inputs:
        require(inputs, "symmetric", True)
        require(inputs, "strategy", "tensor", *(["token", "group"] if inputs["dynamic"] else []))


def require_config(config: Config) -> None:
    formats = ("float-quantized", "naive-quantized", "pack-quantized", "mixed-precision")
    require(config, "format", *formats)
    require(config.get("sparsity_config") or {}, "format", "dense")
    if config.get("transform_config"):
        raise ValueError("it has a transform_config, whose rotations are not taken")
    for scheme in config["config_groups"].values():
        if scheme.get("weights"):
            _require_scheme(scheme)


def _scheme_of(config: Config, names: Sequence[str]) -> Config:
    """A layer's own name counts first, then a pattern, and last its class."""
    schemes = (scheme for scheme in config["config_groups"].values() if scheme.get("weights"))
    by_target = {target: scheme for scheme in schemes for target in scheme["targets"]}
    patterns = [target for target in by_target if target.startswith("re:")]
    matching = [each for each in patterns if any(re.match(each[3:], name) for name in names)]
    for target in (*names, *matching, "Linear"):
        if target in by_target:
            scheme: Config = by_target[target]
            return scheme
    raise ValueError("is quantised, but is a target of none of the config's groups")


def _in_16_bits(scales: Tensor) -> Tensor:
    """Scales of FP32 take the type that moves them least."""
    narrow = [scales.bfloat16(), scales.half()] if scales.dtype == torch.float32 else [scales]
    return min(narrow, key=lambda each: float((each / scales - 1).nan_to_num().abs().max()))


def _read_four_bits(stored: Stored, weights: Config) -> W4Linear:
    n, k = stored.take("weight_shape").tolist()
    if k % 2:
        raise ValueError(f"has {k} inputs, which should be even")
    w, zeros, order = as_bytes(torch, stored.take("weight_packed"))[:, : k // 2], None, None
    scales = _in_16_bits(stored.take("weight_scale")).reshape(n, -1).T
    size = weights["group_size"] if weights.get("strategy", "group") == "group" else k
    if weights.get("symmetric", True):
        stored.pop("weight_zero_point", None)
    elif (zeros := stored.take("weight_zero_point")).dtype == torch.int32:
        zeros = nibbles(torch, as_bytes(torch, zeros.T))[:, :n]
    else:  # Older releases store them signed, and not packed.
        zeros = (zeros.T + 8).to(torch.uint8)
    g_idx = stored.pop("weight_g_idx", None)
    if g_idx is not None and g_idx.min() >= 0:
        w, size, order = in_order_of_groups(torch, w, g_idx)
    return W4Linear.holding(regrouped(w, scales, zeros, size), stored.pop("bias", None), order)


def read(config: Config, names: Sequence[str], stored: Stored) -> Fp8Linear | W4Linear:
    scheme = _scheme_of(config, names)
    weights, inputs = scheme["weights"], scheme.get("input_activations")
    if weights["type"] == "int":
        return _read_four_bits(stored, weights)
    for name in ("weight_zero_point", "input_zero_point"):  # The scheme is symmetric.
        stored.pop(name, None)
    scales, strategy = stored.take("weight_scale"), weights.get("strategy", "tensor")
    if inputs and not inputs["dynamic"]:
        return read_fp8(stored, scales, strategy, "fixed", stored.take("input_scale"))
    return read_fp8(stored, scales, strategy, (inputs or {}).get("strategy", "token"))


def _written_fp8(layer: Fp8Linear) -> tuple[Config, dict[str, Tensor]]:
    (weights, inputs), tensors = _STRATEGIES[layer.scaling], written_fp8(layer)
    # This format has no short last group.
    if layer.scaling == "block" and layer.in_features % BLOCK[1]:
        inputs = {"strategy": "token"}
    inputs = inputs | {"dynamic": True}
    if layer.calibration == "fixed":
        inputs, tensors["input_scale"] = {"strategy": "tensor", "dynamic": False}, layer.input_scale
    scheme = {"weights": _FP8 | weights, "input_activations": _FP8 | inputs}
    return scheme | {"format": "float-quantized"}, tensors


def _written_four_bits(layer: W4Linear) -> tuple[Config, dict[str, Tensor]]:
    w, scales, zeros = layer.unpacked()
    shape = torch.tensor([layer.out_features, layer.in_features])
    tensors = {"weight_packed": as_words(w), "weight_scale": scales, "weight_shape": shape}
    if zeros is not None:
        even = torch.nn.functional.pad(zeros.T, (0, len(zeros) % 2))
        tensors["weight_zero_point"] = as_words(in_pairs(even)).T
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": layer.group}
    return {"weights": weights | {"symmetric": zeros is None}, "format": "pack-quantized"}, tensors


def _holds(layer: Fp8Linear | W4Linear) -> bool:
    if is_conv1d(layer.stands_for):
        return False
    if isinstance(layer, Fp8Linear):
        return layer.calibration != "capped"
    return layer.order is None and layer.in_features % layer.group == 0


def write(layers: Mapping[str, Any], others: Sequence[str]) -> Written | None:
    if not all(map(_holds, layers.values())):
        return None
    targets, tensors = defaultdict(list), {}
    for name, layer in layers.items():
        is_fp8 = isinstance(layer, Fp8Linear)
        scheme, found = _written_fp8(layer) if is_fp8 else _written_four_bits(layer)
        targets[json.dumps(scheme)].append(name)
        tensors[name] = on_the_host(layer, found)
    schemes = [json.loads(scheme) | {"targets": names} for scheme, names in targets.items()]
    formats = {scheme["format"] for scheme in schemes}
    config = {
        "quant_method": "compressed-tensors",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": {f"group_{i}": scheme for i, scheme in enumerate(schemes)},
        "ignore": list(others),
    }
    return Written(config, tensors)
