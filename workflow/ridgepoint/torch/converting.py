"""Swaps our layers into a model, and merges its adapters."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch
from torch import nn

from ridgepoint.runtime.checking import one_of
from ridgepoint.torch import mlp, replacing
from ridgepoint.torch.four_bits import W4Linear
from ridgepoint.torch.layers import Fp8Linear, LoraLinear

LAYERS: dict[str, Any] = {"fp8": Fp8Linear, "lora": LoraLinear, "w4": W4Linear}


def _matches(name: str, pattern: str) -> bool:
    """A pattern stands for whole parts of a name, at any depth."""
    return fnmatchcase(f".{name}.", f"*.{pattern}.*")


def _selected(names: list[str], **selections: str | Iterable[str]) -> list[str]:
    chosen = names
    for keyword, given in selections.items():
        patterns = [given] if isinstance(given, str) else list(given)
        if unused := [p for p in patterns if not any(_matches(name, p) for name in names)]:
            raise ValueError(f"{keyword}: {unused[0]!r} matches none of the model's Linear layers")
        if patterns:
            keeps = keyword == "only"
            chosen = [n for n in chosen if any(_matches(n, p) for p in patterns) == keeps]
    if not chosen:
        raise ValueError("model: has no torch.nn.Linear to convert")
    return chosen


def _obstacle_to_four_bits(layer: nn.Module) -> str:
    weight = layer.weight.detach()
    if weight.shape[0 if replacing.is_conv1d(type(layer)) else 1] % 2:
        return "has an odd number of inputs"
    if not weight.is_meta and not torch.stack(weight.aminmax()).isfinite().all():
        return "holds an infinity or a NaN"
    return ""


def _left_alone(model: nn.Module, chosen: list[str], to: str) -> dict[str, str]:
    obstacles, found = replacing.obstacles(model), {}
    for name in chosen:
        layer = model.get_submodule(name)
        if reason := obstacles[layer] or (to == "w4" and _obstacle_to_four_bits(layer)):
            found[name] = reason
    return found


def _converted(layer: nn.Module, kind: Any, options: dict[str, Any]) -> nn.Module:
    new = kind.from_linear(replacing.as_linear(layer), **options).train(layer.training)
    new.stands_for = type(layer)
    return new


def train_only_adapters(model: nn.Module) -> None:
    for module in model.modules():
        adapter = ("lora_a", "lora_b") if isinstance(module, LoraLinear) else ()
        for name, parameter in module.named_parameters(recurse=False):
            if name not in adapter:
                parameter.requires_grad_(False)


def convert(
    model: nn.Module,
    to: Literal["fp8", "lora", "w4"] = "fp8",
    *,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    fuse_mlps: bool = True,
    **options: Any,
) -> nn.Module:
    """Replaces the model's linear layers in place, and returns it. A ConversionWarning names those
    that must stay as they are, and says why.

    `only` and `skip` name layers, or modules that hold them, with wildcards. `options` go to the
    new layer's `from_linear`. With `fuse_mlps`, the norm and the MLP of a known kind of decoder
    layer become an Fp8Mlp.
    """
    kind = LAYERS[one_of("to", to, list(LAYERS))]
    # This raises if an option is wrong.
    kind.from_linear(nn.Linear(2, 2, device="meta"), **options)
    chosen = _selected(list(replacing.linear_layers(model)), only=only, skip=skip)
    left = _left_alone(model, chosen, to)
    chosen = [name for name in chosen if name not in left]
    if not chosen:
        raise ValueError(f"model: none of these layers can be converted:{replacing.listed(left)}")
    if chosen == [""]:
        return _converted(model, kind, options)
    replacing.warn_of("convert leaves these layers as they are:", left)

    if to == "fp8" and fuse_mlps:
        scaling = "tensor" if options.get("scaling") == "tensor" else "block"
        fusable = mlp.fusable(model, chosen)
        for layer in replacing.one_at_a_time(list(dict.fromkeys(fusable.values())), "Fusing MLPs"):
            mlp.fuse(layer, mlp.Fp8Mlp.from_layers, scaling=scaling)
        chosen = [name for name in chosen if name not in fusable]
    for names in replacing.one_at_a_time(replacing.places(model, chosen), "Converting"):
        replacing.replace(model, names, _converted(model.get_submodule(names[0]), kind, options))
    if to == "lora":
        train_only_adapters(model)
    return model


def adapters_of(model: nn.Module) -> dict[str, LoraLinear]:
    named = model.named_modules(remove_duplicate=False)
    found = {name: module for name, module in named if isinstance(module, LoraLinear)}
    if not found:
        raise ValueError("model: has no LoraLinear")
    return found


def merge_adapters(model: nn.Module) -> nn.Module:
    """Puts a plain layer with the weight W + alpha / rank B A in the place of each LoraLinear, and
    returns the model."""
    adapters = adapters_of(model)
    if hooked := [name for name, layer in adapters.items() if replacing.is_hooked(layer)]:
        raise ValueError(f"model: {hooked[0]} has a hook, which merging would lose")
    for names in replacing.places(model, adapters):
        layer = model.get_submodule(names[0])
        for name in names:
            del adapters[name]  # Or all the old weights would stay until the end.
        update = layer.lora_b.detach().float() @ layer.lora_a.detach().float()
        weight = (layer.weight.detach() + layer.alpha / layer.rank * update).to(layer.weight.dtype)
        merged = replacing.plain_layer(layer.stands_for, nn.Parameter(weight, False), layer.bias)
        if names == [""]:
            return merged
        replacing.replace(model, names, merged)
    return model
