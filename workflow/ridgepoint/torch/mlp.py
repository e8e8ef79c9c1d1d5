"""A decoder layer's norm and MLP as one operator and one module."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from ridgepoint.calls import signatures
from ridgepoint.runtime.checking import one_of
from ridgepoint.torch.operators import operator
from ridgepoint.torch.products import quantise_fp8
from ridgepoint.torch.quantised import QuantisedModule
from ridgepoint.torch.tensors import as_type
from ridgepoint_kernels.common.scales import scale_shape

# In these layers of transformers, post_attention_layernorm is a plain RMSNorm that feeds the MLP
# alone. Others have parts of the same names that do something else, as Gemma's and OLMo's do.
_KNOWN_LAYERS = {f"{family}DecoderLayer" for family in ("Llama", "Mistral", "Qwen2", "Qwen3")}
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


@operator(signatures.MLP_FP8, fp8=("w_gate_up", "w_down"), chained=True)
def mlp_fp8(
    x: Tensor,
    gain: Tensor,
    w_gate_up: Tensor,
    gate_up_scale: Tensor,
    w_down: Tensor,
    down_scale: Tensor,
    scaling: str = "tensor",
    epsilon: float = 1e-5,
    has_residual: bool = True,
) -> Tensor:
    return x.new_empty(x.shape)


class Fp8Mlp(QuantisedModule):
    """x + down(SiLU(gate(n)) up(n)) with n = RMSNorm(x), for inference. It computes in bf16."""

    quantised = ("w_gate_up", "w_down")
    scales = ("gate_up_scale", "down_scale")

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        device: Any = None,
        *,
        scaling: str = "block",
        epsilon: float = 1e-5,
        has_residual: bool = True,
    ) -> None:
        super().__init__()
        self.hidden_size, self.intermediate_size = hidden_size, intermediate_size
        self.scaling = one_of("scaling", scaling, ("block", "tensor"))
        self.epsilon, self.has_residual = epsilon, has_residual
        self.register_buffer("gain", torch.ones(hidden_size, dtype=torch.bfloat16, device=device))
        shapes = ((2 * intermediate_size, hidden_size), (hidden_size, intermediate_size))
        for weight, scale, shape in zip(self.quantised, self.scales, shapes, strict=True):
            of_scales = scale_shape(*shape, scaling, is_weight=True)
            self.register_buffer(
                weight, torch.zeros(shape, dtype=torch.float8_e4m3fn, device=device)
            )
            self.register_buffer(scale, torch.ones(of_scales, dtype=torch.float32, device=device))

    @classmethod
    def from_layers(
        cls, gain: Tensor, gate: nn.Linear, up: nn.Linear, down: nn.Linear, **options: Any
    ) -> Self:
        """`gain` is the norm's weight. `options` are the constructor's keywords."""
        made = cls(down.out_features, down.in_features, down.weight.device, **options)
        sizes = (made.intermediate_size, made.hidden_size)
        for name, layer in {"gate": gate, "up": up, "down": down}.items():
            if layer.bias is not None:
                raise ValueError(f"{name}: has a bias, which Fp8Mlp does not take")
            if layer is not down and (found := tuple(layer.weight.shape)) != sizes:
                raise ValueError(f"{name}: has the shape {found}, and down needs {sizes}")
        if tuple(gain.shape) != sizes[1:]:
            raise ValueError(f"gain: has the shape {tuple(gain.shape)}, and down needs {sizes[1:]}")
        if down.weight.is_meta:
            return made
        made.gain.copy_(gain.detach())
        weights = (torch.stack([gate.weight, up.weight], 1).flatten(0, 1), down.weight)
        for weight, scale, wide in zip(cls.quantised, cls.scales, weights, strict=True):
            values, scales = quantise_fp8(wide.detach(), made.scaling, True)
            getattr(made, weight).copy_(values)
            getattr(made, scale).copy_(scales)
        return made

    def forward(self, x: Tensor) -> Tensor:
        buffers = self._buffers  # A module's attributes are slow to find.
        weights = [buffers[name] for name in ("w_gate_up", "gate_up_scale", "w_down", "down_scale")]
        narrow, gain = as_type(x, torch.bfloat16), as_type(buffers["gain"], torch.bfloat16)
        y = mlp_fp8(narrow, gain, *weights, self.scaling, self.epsilon, self.has_residual)
        return as_type(y, x.dtype)

    def extra_repr(self) -> str:
        names = ("hidden_size", "intermediate_size", "scaling", "epsilon", "has_residual")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def can_fuse(layer: nn.Module) -> bool:
    kind = type(layer)
    if kind.__name__ not in _KNOWN_LAYERS or not kind.__module__.startswith("transformers."):
        return False
    linears: list[Any] = [getattr(layer.mlp, name, None) for name in PROJECTIONS]
    return (
        all(type(each) is nn.Linear and each.bias is None for each in linears)
        and all(size % 16 == 0 for size in layer.mlp.down_proj.weight.shape)
        and layer.mlp.config.hidden_act in ("silu", "swish")
    )


def fuse(layer: nn.Module, scaling: str) -> None:
    """The layer's own forward still adds the residual."""
    norm, linears = layer.post_attention_layernorm, (getattr(layer.mlp, n) for n in PROJECTIONS)
    options = {"scaling": scaling, "epsilon": norm.variance_epsilon, "has_residual": False}
    layer.mlp = Fp8Mlp.from_layers(norm.weight, *linears, **options).train(layer.training)
    layer.post_attention_layernorm = nn.Identity()
