"""Which of a model's linear layers may be replaced, and replacing one."""

import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from rich.console import Console
from rich.progress import track
from torch import nn

from ridgepoint.torch.weight_readers import weight_readers

Item = TypeVar("Item")

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_RECORDS_OUTPUTS = "transformers.utils.output_capturing"  # Its hooks change nothing.
_PLAIN_LAYERS = (
    "torch.nn.modules.linear.Linear",
    "transformers.models.falcon.modeling_falcon.FalconLinear",
)
_WIDE_TYPES = (torch.float32, torch.bfloat16, torch.float16)


class ConversionWarning(UserWarning):
    """Some layers of a model do not run on our kernels, or not as their checkpoint has them."""


def is_conv1d(kind: type) -> bool:
    """GPT-2's linear layer, which holds its weight transposed."""
    return kind is getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)


def _holds_experts(name: str, module: nn.Module) -> bool:
    is_named = "expert" in (name + type(module).__name__).lower()
    return is_named and any(each.dim() == 3 for each in module.parameters(recurse=False))


def linear_layers(model: nn.Module) -> dict[str, nn.Module]:
    """All linear layers, also those that cannot be replaced. A layer that stands in two places has
    two names."""
    return {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, nn.Linear) or is_conv1d(type(module)) or _holds_experts(name, module)
    }


def _only_moves_inputs(hook: Any) -> bool:
    """accelerate gives each layer of a model on several devices such a hook."""
    return type(hook).__name__ == "AlignDevicesHook" and not hook.offload


def is_hooked(module: nn.Module) -> bool:
    own_forward = vars(module).get("forward")
    is_usual = getattr(own_forward, "__func__", None) is type(module).forward
    if own_forward and not is_usual and not _only_moves_inputs(getattr(module, "_hf_hook", None)):
        return True
    hooks = (hook for name in _HOOKS for hook in getattr(module, name).values())
    return any(getattr(hook, "__module__", "") != _RECORDS_OUTPUTS for hook in hooks)


def _obstacle(layer: nn.Module, is_skeleton: bool) -> str:
    if nn.utils.parametrize.is_parametrized(layer):
        return "has a parametrisation"
    if not isinstance(layer, nn.Linear) and not is_conv1d(type(layer)):
        return "holds all its experts' weights in one tensor"
    kind = type(layer)
    if issubclass(kind, nn.Linear) and f"{kind.__module__}.{kind.__name__}" not in _PLAIN_LAYERS:
        return f"is a {kind.__name__}, which may compute something else"
    if layer.weight.is_meta and not is_skeleton:
        return "is offloaded, or on meta, so its weight is not there"
    if is_hooked(layer):
        return "has a hook, or a forward of its own"
    is_plain = type(layer.weight) is nn.Parameter and layer.weight.dtype in _WIDE_TYPES
    if not is_plain or not set(layer.state_dict()) <= {"weight", "bias"}:
        return "has more than a plain weight and bias of fp32, bf16 or fp16"
    return "" if layer.weight.numel() else "has no weights"


def obstacles(model: nn.Module) -> dict[nn.Module, str]:
    """Why a linear layer must stay as it is, or an empty string."""
    is_dispatched = any(hasattr(module, "_hf_hook") for module in model.modules())
    layers = linear_layers(model).values()
    is_skeleton = not is_dispatched and all(p.is_meta for each in layers for p in each.parameters())
    holders = Counter(id(p) for module in model.modules() for p in module.parameters(recurse=False))
    readers, found = weight_readers(model), {}
    for layer in layers:
        if obstacle := _obstacle(layer, is_skeleton):
            found[layer] = obstacle
        elif any(holders[id(each)] > 1 for each in layer.parameters()):
            found[layer] = "is tied to another layer"
        elif layer in readers:
            found[layer] = f"has its weight read by {readers[layer]}"
        else:
            found[layer] = ""
    return found


def listed(reasons: Mapping[str, str]) -> str:
    """A line for each reason. Layers that differ only in their numbers are named once."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, reason in reasons.items():
        pattern = ".".join("*" if part.isdigit() else part for part in name.split("."))
        groups[reason][pattern].append(name or "the model")
    lines = []
    for reason, patterns in groups.items():
        named = (
            ", ".join(names) if len(names) < 3 else f"{pattern} ({len(names)} layers)"
            for pattern, names in patterns.items()
        )
        lines.append(f"\n  {', '.join(named)}: {reason}")
    return "".join(lines)


def warn_of(heading: str, reasons: Mapping[str, str]) -> None:
    if reasons:
        warnings.warn(heading + listed(reasons), ConversionWarning, stacklevel=3)


def _transposed(weight: nn.Parameter) -> nn.Parameter:
    return nn.Parameter(weight.detach().T.contiguous(), weight.requires_grad)


def as_linear(layer: nn.Module) -> nn.Linear:
    """The layer itself, or what a Conv1D computes."""
    if isinstance(layer, nn.Linear):
        return layer
    linear = nn.Linear(*layer.weight.shape, device="meta")
    linear.weight, linear.bias = _transposed(layer.weight), layer.bias
    return linear


def plain_layer(kind: type, weight: nn.Parameter, bias: nn.Parameter | None) -> nn.Module:
    """An nn.Linear or a Conv1D, from a weight as the first holds it."""
    with torch.device("meta"):
        layer = kind(*weight.shape) if is_conv1d(kind) else kind(*weight.shape[::-1])
    layer.weight, layer.bias = _transposed(weight) if is_conv1d(kind) else weight, bias
    return layer


def replace(model: nn.Module, names: Sequence[str], new: nn.Module) -> None:
    """Puts `new` in each place of one module."""
    old = model.get_submodule(names[0])
    new.train(old.training)
    if hasattr(old, "_hf_hook"):
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(new, old._hf_hook)
    for name in names:
        model.set_submodule(name, new)


def places(model: nn.Module, names: Iterable[str]) -> list[list[str]]:
    """The names of each module, so that one which stands in several places stays one module."""
    found = defaultdict(list)
    for name in names:
        found[id(model.get_submodule(name))].append(name)
    return list(found.values())


def one_at_a_time(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yields the items with a progress bar. After each, it empties PyTorch's CUDA cache. Otherwise
    the next quantised layer would be allocated inside the larger block that the old weights have
    freed, and would keep that whole block reserved."""
    console = Console(stderr=True)
    is_shown = console.is_terminal or console.is_jupyter
    for item in track(items, description, console=console, transient=True, disable=not is_shown):
        yield item
        torch.cuda.empty_cache()
