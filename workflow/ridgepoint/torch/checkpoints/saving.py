"""Makes transformers' save_pretrained write our layers in a published format.

Left alone, it would write their buffers under a plain config, and from_pretrained would take FP8
values for the weights. The method is wrapped on the class, because our layers may come into a
model by any way: through a part of it, a copy, or by hand. Other models are saved as ever.
"""

import inspect
import os
from functools import cache, wraps
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ridgepoint.torch import mlp, replacing
from ridgepoint.torch.checkpoints import adapters, formats
from ridgepoint.torch.checkpoints.files import published_names
from ridgepoint.torch.layers import LoraLinear
from ridgepoint.torch.quantised import Layer

UNFUSED = "ridgepoint_unfused"  # A key of the config: the projections that must not be fused.


def _unfused(model: nn.Module, name: str, state: dict[str, Tensor]) -> dict[str, Layer]:
    """The three layers of an Fp8Mlp. Its gain goes into `state`, as the norm's weight."""
    fused, parent = model.get_submodule(name), name.rpartition(".")[0]
    layer = model.get_submodule(parent)
    if not mlp.is_known(layer) or type(layer.post_attention_layernorm) is not nn.Identity:
        raise ValueError(f"{name}: is an Fp8Mlp where `convert` puts none. Save the state_dict")
    try:
        layers = [each.cpu() for each in fused.fp8_layers()]
    except ValueError as error:
        raise ValueError(f"{name}: {error}. Convert again, or save the state_dict") from None
    state[f"{parent}.post_attention_layernorm.weight"] = fused.gain.to(model.dtype, copy=True)
    return {f"{name}.{each}": found for each, found in zip(mlp.PROJECTIONS, layers, strict=True)}


def _take_apart(model: nn.Module, ours: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The state of the plain layers, with LoRA's frozen weights, and the quantised layers."""
    state = {k: v for k, v in model.state_dict().items() if k.rpartition(".")[0] not in ours}
    quantised: dict[str, Any] = {}
    for name, layer in ours.items():
        if isinstance(layer, LoraLinear):
            plain = replacing.plain_layer(layer.stands_for, layer.weight, layer.bias)
            state |= plain.state_dict(prefix=f"{name}.")
        elif isinstance(layer, mlp.Fp8Mlp):
            quantised |= _unfused(model, name, state)
        else:
            quantised[name] = layer
    return state, quantised


def _save_base(save: Any, model: Any, ours: dict[str, Any], arguments: dict[str, Any]) -> None:
    state, layers = _take_apart(model, ours)
    if not layers:
        save(model, **arguments | {"state_dict": state})
        return
    shapes = {
        f"{name}.weight": (each.out_features, each.in_features) for name, each in layers.items()
    }
    like = next(iter(state.values())).new_empty(())
    names = published_names(model, state | {key: like.expand(size) for key, size in shapes.items()})
    if not (arguments.get("save_original_format", True) and names.keys() >= layers.keys()):
        names, arguments = {}, arguments | {"save_original_format": False}
    others = [names.get(name, name) for name in replacing.linear_layers(model)]
    written = formats.write({names.get(name, name): each for name, each in layers.items()}, others)
    # Engines match a group's targets with the checkpoint's names, but transformers with its own.
    own_names = {names.get(name, name): name for name in layers}
    for scheme in written.config.get("config_groups", {}).values():
        scheme["targets"] += [own_names[t] for t in scheme["targets"] if own_names[t] != t]
    for name in layers:
        tensors = written.tensors[names.get(name, name)]
        state |= {f"{name}.{key}": tensor for key, tensor in tensors.items()}
    added: dict[str, Any] = {"quantization_config": written.config}
    if unfused := list(mlp.fusable(model, ours, only_fp8=True)):
        added[UNFUSED] = unfused
    before = {key: vars(model.config)[key] for key in added if key in vars(model.config)}
    if before.get("quantization_config"):
        raise ValueError("model: is also quantised by another library. Save the state_dict")
    try:
        vars(model.config).update(added)
        save(model, **arguments | {"state_dict": state})
    finally:
        for key in added:
            delattr(model.config, key)
        vars(model.config).update(before)


def _save(save: Any, model: Any, ours: dict[str, Any], arguments: dict[str, Any]) -> None:
    if (given := arguments.get("state_dict")) is not None:
        own = {name: tensor.data_ptr() for name, tensor in model.state_dict().items()}
        if own != {name: tensor.data_ptr() for name, tensor in given.items()}:
            raise ValueError("state_dict: is not this model's own. Load it, and then save")
    folder = Path(arguments["save_directory"])
    has_adapters = any(isinstance(layer, LoraLinear) for layer in ours.values())
    if (stale := folder / ("config.json" if has_adapters else adapters.CONFIG)).exists():
        raise FileExistsError(f"{stale} is of another model, and would be read with this one")
    if not has_adapters:
        _save_base(save, model, ours, arguments)
        return
    if arguments.get("push_to_hub"):
        raise ValueError("push_to_hub: would leave out the adapters. Upload the saved folder")
    # Beside the adapters, the base would be loaded without them where PEFT is not installed.
    base = folder / adapters.BASE
    _save_base(save, model, ours, arguments | {"save_directory": base})
    if arguments.get("is_main_process", True):
        adapters.write_adapters(model, folder, os.fspath(base.resolve()))


@cache
def wrap_save_pretrained() -> None:
    from transformers import PreTrainedModel

    save = PreTrainedModel.save_pretrained

    @wraps(save)
    def save_pretrained(self: Any, *given: Any, **keywords: Any) -> Any:
        named = self.named_modules(remove_duplicate=False)
        ours = {name: module for name, module in named if isinstance(module, Layer)}
        if not ours or getattr(self, "_hf_peft_config_loaded", False):
            return save(self, *given, **keywords)
        names = list(inspect.signature(save).parameters)[1:]
        return _save(save, self, ours, dict(zip(names, given, strict=False)) | keywords)

    PreTrainedModel.save_pretrained = save_pretrained
