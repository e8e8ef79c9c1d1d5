"""The table of formats, and those that a few lines define.

A format checks a config, reads one layer, and may write a model's layers. `names` are a layer's
names in the checkpoint and in the model, and `others` those of the linear layers that are not
quantised. A `write` returns None if its format cannot hold the layers.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ridgepoint.calls.four_bit_formats import ONES
from ridgepoint.calls.four_bit_weights import in_pairs, nibbles
from ridgepoint.torch.checkpoints import compressed_tensors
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
from ridgepoint_kernels.gemm_w4.problem import MIDDLE

LARGEST_E4M3 = 448
# Our own format has no quant_method, since transformers skips one that it does not know, and
# refuses only a config without any.
OWN_KEY, OWN_VERSION = "ridgepoint_format", 1


def _require_fp8(config: Config) -> None:
    require(config, "weight_block_size", BLOCK, None)
    require(config, "activation_scheme", "dynamic", "static")


def _read_fp8(config: Config, names: Sequence[str], stored: Stored) -> Fp8Linear:
    """Despite its name, weight_scale_inv multiplies the values."""
    has_blocks = config.get("weight_block_size", "weight_scale_inv" in stored)
    scales, weights = (
        stored.take("weight_scale_inv", "weight_scale"),
        "block" if has_blocks else "tensor",
    )
    if config.get("activation_scheme") == "static":
        return read_fp8(
            stored, scales, weights, "fixed", stored.take("input_scale", "activation_scale")
        )
    return read_fp8(stored, scales, weights, "tensor")


def _read_fbgemm(config: Config, names: Sequence[str], stored: Stored) -> Fp8Linear:
    bound = torch.tensor(config.get("activation_scale_ub", 1200.0), dtype=torch.float32)
    stored.pop("input_scale_ub", None)  # A copy of the config's.
    return read_fp8(stored, stored.take("weight_scale"), "channel", "capped", bound / LARGEST_E4M3)


def _write_fbgemm(layers: Mapping[str, Any], others: Sequence[str]) -> Written | None:
    for layer in layers.values():
        is_capped = isinstance(layer, Fp8Linear) and layer.calibration == "capped"
        if not (is_capped and layer.scaling == "row" and not is_conv1d(layer.stands_for)):
            return None
    bounds = {float(layer.input_scale) * LARGEST_E4M3 for layer in layers.values()}
    if len(bounds) > 1:
        return None
    config = {
        "quant_method": "fbgemm_fp8",
        "activation_scale_ub": bounds.pop(),
        "modules_to_not_convert": list(others),
    }
    return Written(config, {n: on_the_host(each, written_fp8(each)) for n, each in layers.items()})


def _gptq_format(config: Config) -> str:
    key = "checkpoint_format" if "checkpoint_format" in config else "format"
    return str(require(config, key, "gptq", "gptq_v2"))


def _require_gptq(config: Config) -> None:
    require(config, "bits", 4)
    require(config, "is_marlin_format", False)
    require(config, "rotation", None)
    _gptq_format(config)


def _read_gptq(config: Config, names: Sequence[str], stored: Stored) -> W4Linear:
    tensors = stored.take("qweight"), stored.take("qzeros"), stored.take("scales")
    g_idx = stored.take("g_idx") if config.get("desc_act") else stored.pop("g_idx", None)
    options: dict[str, Any] = {
        "checkpoint_format": _gptq_format(config),
        "group_size": config.get("group_size"),
    }
    return W4Linear.from_gptq(*tensors, g_idx, stored.pop("bias", None), **options)


def _written_gptq(layer: W4Linear) -> dict[str, Tensor]:
    """The layers in the format gptq_v2."""
    w, scales, zeros = layer.unpacked()
    g_idx = torch.arange(layer.in_features, dtype=torch.int32, device=w.device) // layer.group
    if layer.order is not None:
        columns = layer.order.argsort()
        w, g_idx = in_pairs(nibbles(torch, w)[:, columns]), g_idx[columns]
    zeros = torch.full_like(scales, MIDDLE, dtype=torch.uint8) if zeros is None else zeros
    qzeros = as_words(in_pairs(zeros.T))
    tensors = {"qweight": as_words(w).T, "qzeros": qzeros, "scales": scales.T, "g_idx": g_idx}
    return on_the_host(layer, tensors)


def _write_gptq(layers: Mapping[str, Any], others: Sequence[str]) -> Written | None:
    """More engines read the first format, but they disagree on its zero points of 0."""
    for layer in layers.values():
        if not isinstance(layer, W4Linear) or layer.in_features % 8 or layer.out_features % 8:
            return None
    groups = {layer.group for layer in layers.values()}
    if len(groups) > 1:
        return None
    tensors = {name: _written_gptq(layer) for name, layer in layers.items()}
    qzeros = [each["qzeros"] for each in tensors.values()]
    is_first = all(nibbles(torch, words.view(torch.uint8)).all() for words in qzeros)
    for words in qzeros if is_first else ():
        words -= ONES
    config = {
        "quant_method": "gptq",
        "checkpoint_format": "gptq" if is_first else "gptq_v2",
        "bits": 4,
        "group_size": groups.pop(),
        "desc_act": any(layer.order is not None for layer in layers.values()),
        "sym": not any(layer.zero_points for layer in layers.values()),
        "lm_head": "lm_head" in layers,
        "dynamic": {"-:" + name.replace(".", r"\.") + "$": {} for name in others},
    }
    return Written(config, tensors)


def _require_awq(config: Config) -> None:
    for key in ("bits", "w_bit"):
        require(config, key, 4)
    for key in ("version", "format"):
        require({key: str(config.get(key) or "gemm").lower()}, key, "gemm")
    if config.get("backend") == "llm-awq":
        raise ValueError("its backend is llm-awq, and only AutoAWQ's GEMM layout is taken")


def _read_awq(config: Config, names: Sequence[str], stored: Stored) -> W4Linear:
    qweight, qzeros, scales = (stored.take(name) for name in ("qweight", "qzeros", "scales"))
    size = config.get("group_size", config.get("q_group_size", 128))
    if size > 0 and len(qweight) != size * len(scales):
        raise ValueError(f"has {len(qweight)} inputs, which are not {len(scales)} groups of {size}")
    return W4Linear.from_awq(qweight, qzeros, scales, stored.pop("bias", None))


_OWN_KEYWORDS: dict[Any, tuple[str, ...]] = {
    Fp8Linear: ("in_features", "out_features", "scaling", "calibration"),
    W4Linear: ("in_features", "out_features", "group", "zero_points"),
}


def _read_own(config: Config, names: Sequence[str], stored: Stored) -> Any:
    keywords = next(config["layers"][name] for name in names if name in config["layers"])
    layer: Any
    if "scaling" in keywords:
        layer = Fp8Linear(**keywords, bias="bias" in stored, device="meta")
    else:
        layer = W4Linear(
            **keywords, bias="bias" in stored, device="meta", reorders="order" in stored
        )
    state = {name: stored.take(name).clone() for name in layer.state_dict()}
    layer.load_state_dict(state, assign=True)
    return layer


def _write_own(layers: Mapping[str, Any], others: Sequence[str]) -> Written:
    """Each layer's state_dict."""
    keywords = {
        name: {key: getattr(layer, key) for key in _OWN_KEYWORDS[type(layer)]}
        for name, layer in layers.items()
    }
    tensors = {name: on_the_host(layer, layer.state_dict()) for name, layer in layers.items()}
    return Written({OWN_KEY: OWN_VERSION, "layers": keywords}, tensors)


class Format(NamedTuple):
    require: Callable[[Config], Any]
    read: Callable[[Config, Sequence[str], Stored], Fp8Linear | W4Linear]


_FORMATS = {
    "fp8": Format(_require_fp8, _read_fp8),
    "fbgemm_fp8": Format(lambda config: None, _read_fbgemm),
    "compressed-tensors": Format(compressed_tensors.require_config, compressed_tensors.read),
    "gptq": Format(_require_gptq, _read_gptq),
    "awq": Format(_require_awq, _read_awq),
}
_OWN = Format(lambda config: require(config, OWN_KEY, OWN_VERSION), _read_own)


def format_of(config: Config) -> Format:
    method = str(config.get("quant_method")).lower()
    found = _OWN if OWN_KEY in config else _FORMATS.get(method)
    if found is None:
        raise ValueError(f"its quant_method is {method}, and only {', '.join(_FORMATS)} are taken")
    try:
        found.require(config)
    except ValueError as error:
        raise ValueError(f"this {method} checkpoint is not taken: {error}") from None
    except (KeyError, AttributeError, TypeError) as error:
        raise ValueError(
            f"its quantization_config is not as {method} defines it: {error}"
        ) from None
    return found


def write(layers: Mapping[str, Any], others: Sequence[str]) -> Written:
    """Writes the layers in the first format that can hold them."""
    for published in (compressed_tensors.write, _write_gptq, _write_fbgemm):
        if written := published(layers, others):
            return written
    return _write_own(layers, others)
