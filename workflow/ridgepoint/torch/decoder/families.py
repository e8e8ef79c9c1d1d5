"""Which models a Decoder runs, and what it reads off them."""

import torch
from torch import Tensor, nn

from ridgepoint.torch import mlp
from ridgepoint.torch.four_bits import W4Linear
from ridgepoint.torch.quantised import QuantisedModule
from ridgepoint.torch.replacing import is_hooked


def _require_plain(name: str, module: nn.Module, layer: nn.Module) -> None:
    """A decoder calls no `forward` but those of the linear layers and the MLP."""
    if is_hooked(module):
        raise ValueError(f"model: {name} has a hook or a forward of its own, which would not run")
    is_norm = name.endswith("norm") and not isinstance(module, nn.Identity)
    if (is_norm or name.endswith("self_attn")) and type(module).__module__ != type(
        layer
    ).__module__:
        raise ValueError(f"model: {name} is a {type(module).__name__}, which is not its family's")


def require_runnable(model: nn.Module) -> None:
    layers = getattr(getattr(model, "model", None), "layers", ())
    if not (hasattr(model, "lm_head") and layers and all(map(mlp.is_known, layers))):
        raise ValueError(
            f"model: is a {type(model).__name__}, and should be a causal language model of "
            "transformers from the families Llama, Mistral, Qwen2 or Qwen3"
        )
    if not any(isinstance(each, QuantisedModule | W4Linear) for each in layers.modules()):
        raise ValueError("model: has no layer in FP8 or 4 bits. Use convert or load first")
    devices = {str(each.device) for each in model.state_dict().values()}
    if len(devices) > 1 or "meta" in devices:
        raise ValueError(f"model: is on {' and '.join(sorted(devices))}, and should be on one card")
    for name, module in model.named_modules():
        _require_plain(name or "it", module, layers[0])
    if (size := layers[0].self_attn.head_dim) % 32 or size > 256:
        raise ValueError(f"model: has heads of {size}, and needs a multiple of 32, up to 256")


def longest_sequence(model: nn.Module, tokens: int) -> int:
    """Two scalings of RoPE change with the length from some point on. The cached keys would not."""
    rope = model.config.rope_parameters
    if rope["rope_type"] == "dynamic":
        return min(tokens, int(model.config.max_position_embeddings))
    if rope["rope_type"] == "longrope":
        return min(tokens, int(rope["original_max_position_embeddings"]))
    return tokens


def rope_table(model: nn.Module, longest: int, rows: int) -> Tensor:
    """The cosines and then the sines of each position. The model's own module works them out, so
    any scaling holds."""
    positions = torch.arange(rows, device=model.device).clamp(max=longest - 1)
    own = model.model.rotary_emb
    # transformers' dynamic RoPE remembers the longest sequence that it has seen.
    if model.config.rope_parameters["rope_type"] == "dynamic":
        own = type(own)(model.config).to(model.device)
    cos, sin = own(positions.float(), positions[None])
    if cos.shape[-1] != (size := model.model.layers[0].self_attn.head_dim):
        raise ValueError("model: turns only a part of each head by RoPE")
    return torch.cat([cos[0, :, : size // 2], sin[0, :, : size // 2]], -1)


def window_of(attention: nn.Module) -> int:
    """Zero for none."""
    owner = attention.config if attention.config.model_type == "mistral" else attention
    return getattr(owner, "sliding_window", None) or 0
