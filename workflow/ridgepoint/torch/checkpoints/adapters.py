"""LoRA adapters, in PEFT's format."""

import json
import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ridgepoint.torch import replacing
from ridgepoint.torch.checkpoints.files import read_json, read_shard
from ridgepoint.torch.converting import adapters_of, train_only_adapters
from ridgepoint.torch.layers import LoraLinear

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
BASE = "base/"  # Where save_pretrained puts the model without its adapters.
_PREFIX = "base_model.model."


def _pattern(name: str) -> str:
    return "^" + re.escape(name)


def write_adapters(model: nn.Module, folder: Path, base: str | None) -> None:
    from safetensors.torch import save_file

    adapters = adapters_of(model)
    first, names = next(iter(adapters.values())), list(adapters)
    # PEFT takes a name in a list for any that ends so.
    endings = tuple(f".{name}" for name in names)
    is_ambiguous = any(name.endswith(endings) for name, _ in model.named_modules())
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": base,
        "target_modules": "|".join(map(re.escape, names)) if is_ambiguous else names,
        "fan_in_fan_out": replacing.is_conv1d(first.stands_for),
        "r": first.rank,
        "lora_alpha": first.alpha,
        "rank_pattern": {_pattern(n): a.rank for n, a in adapters.items() if a.rank != first.rank},
        "alpha_pattern": {
            _pattern(n): a.alpha for n, a in adapters.items() if a.alpha != first.alpha
        },
    }
    tensors = {
        f"{_PREFIX}{name}.lora_{letter}.weight": weight.detach().to("cpu", copy=True).contiguous()
        for name, layer in adapters.items()
        for letter, weight in (("A", layer.lora_a), ("B", layer.lora_b))
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    (folder / CONFIG).write_text(json.dumps(config, indent=2))


def save_adapters(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Writes the model's adapters alone, for PEFT's `PeftModel.from_pretrained(base, folder)`."""
    write_adapters(model, Path(folder), getattr(model, "name_or_path", None) or None)


@torch.no_grad()
def read_adapters(model: nn.Module, folder: Path) -> None:
    """Reads the adapters that `write_adapters` wrote."""
    config: Any = read_json(folder / CONFIG)
    tensors = read_shard(folder / WEIGHTS)
    for key in [key for key in tensors if key.endswith(".lora_A.weight")]:
        a, b = tensors.pop(key), tensors.pop(key.replace(".lora_A.", ".lora_B."))
        name = key.removeprefix(_PREFIX).removesuffix(".lora_A.weight")
        alpha = config["alpha_pattern"].get(_pattern(name), config["lora_alpha"])
        old = model.get_submodule(name)
        new = LoraLinear.from_linear(replacing.as_linear(old), rank=len(a), alpha=alpha)
        new.stands_for = type(old)
        new.lora_a.copy_(a)
        new.lora_b.copy_(b)
        replacing.replace(model, [name], new)
    if tensors:
        raise ValueError(f"{WEIGHTS} has {next(iter(tensors))}, which is no part of a plain LoRA")
    train_only_adapters(model)
