"""A decoder layer's norm and MLP as one operator and one module."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ridgepoint.calls import signatures
from ridgepoint.runtime.checking import one_of
from ridgepoint.torch.layers import Fp8Linear
from ridgepoint.torch.operators import operator
from ridgepoint.torch.products import quantise_fp8
from ridgepoint.torch.quantised import QuantisedModule
from ridgepoint.torch.replacing import is_hooked, replace
from ridgepoint.torch.tensors import as_type, row_chunks
from ridgepoint_kernels.common.scales import WEIGHT_SCALINGS, scale_shape
from ridgepoint_kernels.mlp_fp8.problem import scaling_of

# In these layers of transformers, post_attention_layernorm is a plain RMSNorm that feeds the MLP
# alone. Others have parts of the same names that do something else, as Gemma's and OLMo's do.
_KNOWN_LAYERS = {f"{family}DecoderLayer" for family in ("Llama", "Mistral", "Qwen2", "Qwen3")}
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_INPUT_SCALES = ("gate_up_input_scale", "down_input_scale")
_WEIGHTS = ("w_gate_up", "gate_up_scale", "w_down", "down_scale")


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
    calibration: str = "none",
    gate_up_input_scale: Tensor | None = None,
    down_input_scale: Tensor | None = None,
) -> Tensor:
    return x.new_empty(x.shape)


class Fp8Mlp(QuantisedModule):
    """x + down(SiLU(gate(n)) up(n)) with n = RMSNorm(x), for inference. It computes in bf16."""

    quantised = ("w_gate_up", "w_down")
    scales = ("gate_up_scale", "down_scale", *_INPUT_SCALES)

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        device: Any = None,
        *,
        scaling: str = "block",
        epsilon: float = 1e-5,
        has_residual: bool = True,
        calibration: str = "none",
    ) -> None:
        super().__init__()
        self.hidden_size, self.intermediate_size = hidden_size, intermediate_size
        self.scaling = one_of("scaling", scaling, WEIGHT_SCALINGS)
        self.epsilon, self.has_residual, self.calibration = epsilon, has_residual, calibration
        self.register_buffer("gain", torch.ones(hidden_size, dtype=torch.bfloat16, device=device))
        shapes = {
            "gate_up": (2 * intermediate_size, hidden_size),
            "down": (hidden_size, intermediate_size),
        }
        for name, shape in shapes.items():
            scales = scale_shape(*shape, scaling_of(name, scaling), is_weight=True)
            self.register_buffer(
                f"w_{name}", torch.zeros(shape, dtype=torch.float8_e4m3fn, device=device)
            )
            self.register_buffer(
                f"{name}_scale", torch.ones(scales, dtype=torch.float32, device=device)
            )
            self._add_input_scale(f"{name}_input_scale", calibration, device)

    @classmethod
    def from_layers(
        cls, gain: Tensor, gate: nn.Linear, up: nn.Linear, down: nn.Linear, **options: Any
    ) -> Self:
        """`gain` is the norm's weight. `options` are the constructor's keywords."""
        made = cls(down.out_features, down.in_features, "meta", **options)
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
        if made.calibration != "none":
            raise ValueError("calibration: needs input scales, which these layers do not have")
        scaling = scaling_of("down", made.scaling)
        narrow_down = Fp8Linear.from_linear(down, scaling=scaling)
        if made.scaling in ("row", "interleaved"):
            narrow = [Fp8Linear.from_linear(each, scaling=scaling) for each in (gate, up)]
        else:
            narrow = _with_common_scales(gate, up, scaling)
        made.to_empty(device=down.weight.device)
        return made._filled(gain, narrow[0], narrow[1], narrow_down)

    @classmethod
    def from_fp8_layers(
        cls, gain: Tensor, gate: Fp8Linear, up: Fp8Linear, down: Fp8Linear, **options: Any
    ) -> Self:
        """It takes their values and scales as they are. All three have block scales or none has,
        and gate and up have one input scale."""
        scalings = {gate.scaling, up.scaling, down.scaling}
        are_alike = torch.equal(gate.weight_scale, up.weight_scale)
        if scalings == {"block"}:
            options["scaling"] = "block" if are_alike else "interleaved"
        else:
            options["scaling"] = "tensor" if are_alike and scalings == {"tensor"} else "row"
        sizes = (down.out_features, down.in_features)
        made = cls(*sizes, down.weight.device, calibration=down.calibration, **options)
        return made._filled(gain, gate, up, down)

    def _filled(self, gain: Tensor, gate: Fp8Linear, up: Fp8Linear, down: Fp8Linear) -> Self:
        self.gain.copy_(gain.detach())
        for parity, layer in enumerate((gate, up)):
            self.w_gate_up[parity::2].copy_(layer.values)
            scales = self._scales_of(parity)
            scales.copy_(layer.weight_scale[: len(scales)])
        self.w_down.copy_(down.values)
        self.down_scale.copy_(down.weight_scale)
        if self.calibration != "none":
            self.gate_up_input_scale.copy_(gate.input_scale)
            self.down_input_scale.copy_(down.input_scale)
        return self

    def _scales_of(self, parity: int) -> Tensor:
        """A view of gate's scales, or of up's. With `block`, each of gate's blocks spans two here,
        and the view has one of those."""
        if self.scaling == "interleaved":
            return self.gate_up_scale[:, parity]
        return self.gate_up_scale if self.scaling == "tensor" else self.gate_up_scale[parity::2]

    def fp8_layers(self) -> list[Fp8Linear]:
        """New layers gate, up and down, from which `from_fp8_layers` makes this module again."""
        scales = [self._scales_of(0), self._scales_of(1), self.down_scale]
        if self.scaling == "block":
            if not torch.equal(scales[0][: len(scales[1])], scales[1]):
                raise ValueError("its blocks of 64 rows of gate and up fit no published format")
            scales[1] = scales[0]
        values = (self.w_gate_up[::2], self.w_gate_up[1::2], self.w_down)
        inputs = (self.gate_up_input_scale, self.gate_up_input_scale, self.down_input_scale)
        options = (None, scaling_of("down", self.scaling), self.calibration)
        return [
            Fp8Linear.holding(w, scale, *options, input_scale)
            for w, scale, input_scale in zip(values, scales, inputs, strict=True)
        ]

    def forward(self, x: Tensor) -> Tensor:
        buffers = self._buffers  # A module's attributes are slow to find.
        weights, inputs = [buffers[n] for n in _WEIGHTS], [buffers[n] for n in _INPUT_SCALES]
        narrow, gain = as_type(x, torch.bfloat16), as_type(buffers["gain"], torch.bfloat16)
        options = (self.scaling, self.epsilon, self.has_residual, self.calibration)
        return as_type(mlp_fp8(narrow, gain, *weights, *options, *inputs), x.dtype)

    def extra_repr(self) -> str:
        names = ("hidden_size", "intermediate_size", "scaling", "epsilon", "has_residual")
        return ", ".join(f"{name}={getattr(self, name)}" for name in (*names, "calibration"))


def _with_common_scales(gate: nn.Linear, up: nn.Linear, scaling: str) -> list[Fp8Linear]:
    """Gate and up share each scale, so that their rows can alternate under it."""
    weights = [gate.weight.detach(), up.weight.detach()]
    if scaling == "tensor":
        largest: Iterable[Tensor] = [torch.stack([end for w in weights for end in w.aminmax()])]
    else:
        chunks = row_chunks(weights[0])
        largest = (torch.maximum(*(w[rows].abs() for w in weights)) for rows in chunks)
    scales = torch.cat([quantise_fp8(each, scaling, True)[1] for each in largest])
    made = []
    for w in weights:
        layer = Fp8Linear(w.shape[1], len(w), False, w.device, scaling=scaling)
        layer.weight_scale.copy_(scales)
        for rows in row_chunks(w):
            layer.values[rows] = (w[rows] / layer.scale_of_each(rows)).clamp(-448, 448)
        made.append(layer)
    return made


def _fit_together(gate: nn.Module, up: nn.Module, down: nn.Module) -> bool:
    layers = (gate, up, down)
    if not all(isinstance(each, Fp8Linear) for each in layers):
        return False
    if len({(each.scaling == "block", each.calibration) for each in layers}) > 1:
        return False
    return gate.calibration == "none" or bool(gate.input_scale == up.input_scale)


def is_known(layer: nn.Module) -> bool:
    kind = type(layer)
    return kind.__name__ in _KNOWN_LAYERS and kind.__module__.startswith("transformers.")


def is_swiglu(layer: nn.Module) -> bool:
    """Whether a known layer still has its family's norm and MLP, in a form that our kernels
    fuse."""
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    if {type(norm).__module__, type(mlp).__module__} != {type(layer).__module__}:
        return False
    return (
        not any(is_hooked(each) for each in (norm, *mlp.modules()))
        and all(getattr(mlp, name).bias is None for name in PROJECTIONS)
        and mlp.down_proj.in_features % 16 == mlp.down_proj.out_features % 16 == 0
        and type(mlp.act_fn).__name__ in ("SiLU", "SiLUActivation")
    )


def fusable(
    model: nn.Module, chosen: Collection[str], only_fp8: bool = False
) -> dict[str, nn.Module]:
    """The decoder layer of each projection, where all three of an MLP are chosen and may fuse.
    With `only_fp8` they must be Fp8Linears already."""
    found: dict[str, nn.Module] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        projections = [f"{name}.mlp.{each}".lstrip(".") for each in PROJECTIONS]
        if not (is_known(layer) and all(each in chosen for each in projections)):
            continue
        if is_swiglu(layer) and (
            not only_fp8 or _fit_together(*map(model.get_submodule, projections))
        ):
            found |= dict.fromkeys(projections, layer)
    return found


def fuse(layer: nn.Module, make: Callable[..., Fp8Mlp], **options: Any) -> None:
    """The layer's own forward still adds the residual."""
    norm, linears = layer.post_attention_layernorm, (getattr(layer.mlp, n) for n in PROJECTIONS)
    options |= {"epsilon": norm.variance_epsilon, "has_residual": False}
    replace(layer, ["mlp"], make(norm.weight, *linears, **options))
    layer.post_attention_layernorm = nn.Identity()
