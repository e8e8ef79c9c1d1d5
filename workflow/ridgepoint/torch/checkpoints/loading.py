"""Reads a quantised checkpoint straight into our layers.

transformers makes the model, and loads all that is not quantised. For each quantised layer it is
given a weight that takes no memory, and that layer is then replaced.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ridgepoint.torch import mlp, replacing
from ridgepoint.torch.checkpoints import adapters
from ridgepoint.torch.checkpoints.files import Files, published_names, read_json, read_shard
from ridgepoint.torch.checkpoints.formats import format_of
from ridgepoint.torch.checkpoints.saving import UNFUSED
from ridgepoint.torch.checkpoints.tensors import Config, Stored

_TYPES = (torch.bfloat16, torch.float16, torch.float32)
# Where GPTQ and AWQ kept their configs before transformers knew them.
_OLDER_CONFIGS = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
# They are for a cache of 8 bits, and transformers' has 16.
_CACHE_SCALES = (".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale")

Reader = Callable[..., Any]  # From a layer's names, in the checkpoint and in the model.


def _take_quantisation(config: Any, files: Files) -> Config | None:
    """Takes it out of the config, so that transformers sees a plain model."""
    keys, parts = ("quantization_config", "compression_config"), (config, config.get_text_config())
    found = [vars(part).pop(key, None) for part in parts for key in keys]
    for name, method in _OLDER_CONFIGS.items():
        if (files.folder / name).exists():
            found.append({"quant_method": method} | read_json(files.folder / name))
    return next(filter(None, found), None)


def _class_of(config: Any) -> Any:
    import transformers

    if not config.architectures:
        raise ValueError("its config.json names no architecture")
    if not hasattr(transformers, name := config.architectures[0]):
        raise ValueError(f"its architecture is {name}, which transformers does not have")
    return getattr(transformers, name)


def _take_quantised(state: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Takes each quantised layer's tensors out of the state."""
    quantised, found = set(), defaultdict[str, dict[str, Tensor]](dict)
    for key, tensor in state.items():
        layer, _, last = key.rpartition(".")
        if last in ("qweight", "weight_packed") or (last == "weight" and tensor.itemsize == 1):
            quantised.add(layer)
        elif tensor.is_floating_point() and tensor.itemsize == 1 and "scale" not in last:
            raise ValueError(f"{key} is quantised, but is no linear layer's weight")
    for key in list(state):
        layer, _, last = key.rpartition(".")
        if layer in quantised:
            found[layer][last] = state.pop(key)
    return found


def _reader(config: Config, layers: Mapping[str, dict[str, Tensor]], device: Any) -> Reader:
    read = format_of(config).read

    def reader(*names: str) -> Any:
        stored = Stored({key: tensor.to(device) for key, tensor in layers[names[0]].items()})
        try:
            layer = read(config, names, stored)
        except (ValueError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise ValueError(f"{names[0]}: {error}") from None
        if stored:
            raise ValueError(f"{names[0]}: has {', '.join(stored)}, which its format does not")
        return layer

    return reader


def _names_in_the_model(skeleton: nn.Module) -> dict[str, str]:
    """For each name that a checkpoint may give to a linear layer."""
    layers, prefix = replacing.linear_layers(skeleton), skeleton.base_model_prefix + "."
    published = published_names(skeleton, skeleton.state_dict())
    usual = {theirs: name for name, theirs in published.items() if name in layers}
    own = {name: name for name in layers}
    return {name.removeprefix(prefix): name for name in layers} | own | usual


def _stand_ins(layer: nn.Module, stored: Mapping[str, Tensor], dtype: Any) -> dict[str, Tensor]:
    zero = torch.zeros((), dtype=dtype)
    shapes = {key: each.shape for key, each in layer.state_dict().items()}
    return {
        key: zero.expand(size) for key, size in shapes.items() if key == "weight" or key in stored
    }


def _bias(layer: Any, plain: nn.Module | None, dtype: Any) -> Tensor | None:
    """AutoGPTQ gives every layer one, if only of zeros."""
    is_needed = layer.bias is not None and (
        getattr(plain, "bias", None) is not None or layer.bias.any()
    )
    return layer.bias.to(dtype, copy=True) if is_needed else None


def _dequantised(layer: Any, plain: nn.Module | None, dtype: Any) -> dict[str, Tensor]:
    weight, bias = layer.dequantised().to("cpu", dtype), _bias(layer, plain, dtype)
    state = {"weight": weight.T.contiguous() if replacing.is_conv1d(type(plain)) else weight}
    return state if bias is None else state | {"bias": bias.cpu()}


def _plain_model(kind: Any, config: Any, state: dict[str, Tensor], dtype: Any) -> Any:
    """transformers would only log these mismatches, and draw missing weights at random."""
    model, found = kind.from_pretrained(
        None,
        config=config,
        state_dict=state,
        dtype=dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    faults = {
        "lacks": found["missing_keys"],
        "has the wrong shape for": [each[0] for each in found["mismatched_keys"]],
        "has what the model has no place for:": found["unexpected_keys"],
    }
    for fault, keys in faults.items():
        if keys:
            more = f", and {len(keys) - 3} more" if len(keys) > 3 else ""
            raise ValueError(f"it {fault} {', '.join(sorted(keys)[:3])}{more}")
    return model


def _put(model: nn.Module, name: str, new: Any, dtype: Any) -> None:
    old = model.get_submodule(name)
    wanted = tuple(old.weight.shape[:: -1 if replacing.is_conv1d(type(old)) else 1])
    if (found := (new.out_features, new.in_features)) != wanted:
        raise ValueError(f"{name}: has the shape {found}, and the config gives it {wanted}")
    new.bias, new.stands_for = _bias(new, old, dtype), type(old)
    replacing.replace(model, [name], new)


def _load(files: Files, within: str, device: Any, dtype: Any) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(files.folder / within, trust_remote_code=False)
    quantisation, unfused = _take_quantisation(config, files), vars(config).pop(UNFUSED, ())
    if quantisation is not None:
        format_of(quantisation)
    elif not within:
        raise ValueError("its config names no quantisation. Use from_pretrained, and then convert")
    kind, dtype = _class_of(config), dtype or config.dtype or torch.bfloat16
    state = {k: v for shard in files.shards(within) for k, v in read_shard(shard).items()}
    state = {key: tensor for key, tensor in state.items() if not key.endswith(_CACHE_SCALES)}
    layers = _take_quantised(state)
    if quantisation is None:
        return _plain_model(kind, config, state, dtype).to(device)
    if not layers:
        raise ValueError("its config names a quantisation, but no layer is quantised")

    with torch.device("meta"):
        skeleton = kind(config)
    names, obstacles = _names_in_the_model(skeleton), replacing.obstacles(skeleton)
    read, ours, wide = _reader(quantisation, layers, device), {}, {}
    for theirs, stored in layers.items():
        plain = skeleton.get_submodule(names[theirs]) if theirs in names else None
        if reason := obstacles.get(plain, "is no linear layer of its own in transformers"):
            wide[theirs], layer = reason, read(theirs, names.get(theirs, theirs))
            tensors = _dequantised(layer, plain, dtype)
        else:
            ours[theirs], tensors = names[theirs], _stand_ins(plain, stored, dtype)
        state |= {f"{theirs}.{key}": tensor for key, tensor in tensors.items()}
    model = _plain_model(kind, config, state, dtype)
    replacing.warn_of(f"load holds these layers in {dtype}, and not on our kernels:", wide)

    for theirs, name in replacing.one_at_a_time(list(ours.items()), "Loading"):
        _put(model, name, read(theirs, name), dtype)
        del layers[theirs]  # A shard is unmapped with the last of its tensors.
    model.to(device)
    fusable = mlp.fusable(model, set(ours.values()) - set(unfused), only_fp8=True)
    for layer in replacing.one_at_a_time(list(dict.fromkeys(fusable.values())), "Fusing MLPs"):
        mlp.fuse(layer, mlp.Fp8Mlp.from_fp8_layers)
    return model


def load(
    folder_or_name: str | os.PathLike[str], device: Any = None, dtype: torch.dtype | None = None
) -> Any:
    """A transformers model with our layers, from a checkpoint that is quantised already.

    `device` is by default the current card. `dtype` is that of the activations and of the other
    weights, and by default the config's.
    """
    import transformers

    if dtype not in (None, *_TYPES):
        raise ValueError(f"dtype: found {dtype!r}, which should be one of {_TYPES}")
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    files, device = Files(folder_or_name), torch.device(device)
    within = adapters.BASE if (files.folder / adapters.CONFIG).exists() else ""
    try:
        if not (files.folder / within / "config.json").exists():
            raise ValueError(
                "it has adapters without their base" if within else "it has no config.json"
            )
        model = _load(files, within, device, dtype)
        if within:
            adapters.read_adapters(model, files.fetch(adapters.WEIGHTS))
    except ValueError as error:
        raise ValueError(f"{folder_or_name}: {error}") from None
    if model.can_generate() and (files.folder / within / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(
            files.folder / within
        )
    model.name_or_path = model.config.name_or_path = os.fspath(folder_or_name)
    return model
