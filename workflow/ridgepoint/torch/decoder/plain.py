"""A decoder layer as calls of the model's own linear layers. It serves the prompts, and the steps
of any layer that decoder_layer cannot take."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ridgepoint.torch.decoder.families import window_of

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # All are [token, head, D].


def normalised(norm: nn.Module | None, x: Tensor) -> Tensor:
    if norm is None or isinstance(norm, nn.Identity):  # A fused MLP holds its own.
        return x
    return functional.rms_norm(x, x.shape[-1:], norm.weight.to(x.dtype), norm.variance_epsilon)


def turns_of(rope: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """RoPE's factors (a, b) for these positions: a head x becomes a * x + b * (x with its halves
    swapped)."""
    cos, sin = rope.to(dtype)[:, None].chunk(2, -1)
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def run(layer: nn.Module, x: Tensor, turns: tuple[Tensor, Tensor], attend: Attend) -> Tensor:
    attention, normal = layer.self_attn, normalised(layer.input_layernorm, x)

    def heads(name: str) -> Tensor:
        found = getattr(attention, f"{name}_proj")(normal).unflatten(-1, (-1, attention.head_dim))
        if name == "v":
            return found
        found = normalised(getattr(attention, f"{name}_norm", None), found)
        return (found * turns[0]).addcmul_(found.roll(attention.head_dim // 2, -1), turns[1])

    x = x + attention.o_proj(attend(*map(heads, "qkv")).flatten(1).to(x.dtype))
    return x + layer.mlp(normalised(layer.post_attention_layernorm, x))


def attend_to_prompts(layer: nn.Module, lengths: Sequence[int], *heads: Tensor) -> Tensor:
    """The prompts' tokens lie end to end."""
    window, results = window_of(layer.self_attn), []
    for prompt_heads in zip(*(each.split(list(lengths)) for each in heads), strict=True):
        q, k, v = (each.transpose(0, 1)[None] for each in prompt_heads)
        mask = None
        if 0 < window < (length := q.shape[2]):
            mask = q.new_ones(length, length, dtype=torch.bool).tril().triu(1 - window)
            k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        options = {"is_causal": mask is None, "scale": layer.self_attn.scaling, "enable_gqa": True}
        found = functional.scaled_dot_product_attention(q, k, v, mask, **options)
        results.append(found[0].transpose(0, 1))
    return torch.cat(results) if len(results) > 1 else results[0]
