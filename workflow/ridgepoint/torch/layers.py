"""Stand-ins for torch.nn.Linear, and the function that swaps them into a model."""

import math
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from ridgepoint.runtime.checking import one_of
from ridgepoint.spec.launch import round_up
from ridgepoint.torch import mlp
from ridgepoint.torch.four_bits import W4Linear
from ridgepoint.torch.products import linear_fp8, lora, quantise_fp8
from ridgepoint.torch.quantised import QuantisedModule
from ridgepoint.torch.tensors import as_type, autocast
from ridgepoint_kernels.common.scales import scale_shape

SCALINGS = ("row", "block", "channel", "tensor")


class Fp8Linear(QuantisedModule):
    """For inference. It holds its weights in e4m3, and quantises each input. Rows of weights are
    padded to 16 bytes, so that TMA can read them at any width."""

    quantised, scales = ("weight",), ("weight_scale",)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        scaling: str = "row",
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.scaling = one_of("scaling", scaling, SCALINGS)
        shape = (out_features, round_up(in_features, 16))
        scales = scale_shape(out_features, in_features, scaling, is_weight=True)
        self.register_buffer("weight", torch.zeros(shape, dtype=torch.float8_e4m3fn, device=device))
        self.register_buffer("weight_scale", torch.ones(scales, dtype=torch.float32, device=device))
        self.register_buffer(
            "bias", torch.zeros(out_features, dtype=dtype, device=device) if bias else None
        )

    @classmethod
    def from_linear(cls, linear: nn.Linear, *, scaling: str = "row") -> Self:
        w, has_bias = linear.weight.detach(), linear.bias is not None
        made = cls(
            linear.in_features, linear.out_features, has_bias, w.device, w.dtype, scaling=scaling
        )
        if not w.is_meta:
            values, scales = quantise_fp8(w, scaling, True)
            made.weight[:, : made.in_features].copy_(values)
            made.weight_scale.copy_(scales)
            if has_bias:
                made.bias.copy_(linear.bias.detach())
        return made

    def forward(self, x: Tensor) -> Tensor:
        x, buffers = autocast(x), self._buffers  # A module's attributes are slow to find.
        w, bias = buffers["weight"], buffers["bias"]
        if self.in_features % 16:
            w = w[:, : self.in_features]
        if bias is not None:
            bias = as_type(bias, torch.float16 if x.dtype == torch.float16 else torch.bfloat16)
        return as_type(linear_fp8(x, w, buffers["weight_scale"], bias, self.scaling), x.dtype)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, scaling={self.scaling}"


class LoraLinear(nn.Module):
    """x (W + alpha / rank B A)ᵀ + bias, where only A and B are trained. B starts at zero."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        rank: int = 16,
        alpha: float | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(rank, int) or rank < 1:
            raise ValueError(f"rank: found {rank!r}, which should be a whole number from 1 up")
        self.in_features, self.out_features = in_features, out_features
        self.rank, self.alpha = rank, float(rank if alpha is None else alpha)
        self._take(nn.Linear(in_features, out_features, bias, device, dtype))

    def _take(self, linear: nn.Linear) -> None:
        like = linear.weight.detach()
        self.weight, self.bias = linear.requires_grad_(False).weight, linear.bias
        bound = 1 / math.sqrt(self.in_features)
        self.lora_a = nn.Parameter(
            like.new_empty(self.rank, self.in_features).uniform_(-bound, bound)
        )
        self.lora_b = nn.Parameter(like.new_zeros(self.out_features, self.rank))

    @classmethod
    def from_linear(cls, linear: nn.Linear, *, rank: int = 16, alpha: float | None = None) -> Self:
        """It shares the layer's weight and bias, and freezes them."""
        made = cls(linear.in_features, linear.out_features, device="meta", rank=rank, alpha=alpha)
        made._take(linear)
        return made

    def forward(self, x: Tensor) -> Tensor:
        x, w, a, b = map(autocast, (x, self.weight, self.lora_a, self.lora_b))
        bias = None if self.bias is None else autocast(self.bias)
        return lora.op(x, w, a, b, bias, self.alpha / self.rank)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, rank={self.rank}, alpha={self.alpha:g}"


LAYERS: dict[str, Any] = {"fp8": Fp8Linear, "lora": LoraLinear, "w4": W4Linear}
# These read the weights of their layers themselves, instead of calling them.
_READS_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def _matches(name: str, pattern: str) -> bool:
    """A pattern stands for whole parts of a name, at any depth."""
    return fnmatchcase(f".{name}.", f"*.{pattern}.*")


def _fuse_mlps(model: nn.Module, chosen: list[str], scaling: str) -> list[str]:
    """Fuses each MLP whose three layers are all chosen. Returns the names that are left."""
    left = dict.fromkeys(chosen)
    for name in [name for name, _ in model.named_modules(remove_duplicate=False)]:
        its = {f"{name}.mlp.{each}".lstrip(".") for each in mlp.PROJECTIONS}
        if not its <= left.keys():
            continue
        if mlp.can_fuse(layer := model.get_submodule(name)):
            mlp.fuse(layer, scaling)
            torch.cuda.empty_cache()
        if isinstance(layer.mlp, mlp.Fp8Mlp):  # A layer may stand twice.
            left = {name: None for name in left if name not in its}
    return list(left)


def _replace(model: nn.Module, names: list[str], kind: Any, options: dict[str, Any]) -> None:
    old = model.get_submodule(names[0])
    new = kind.from_linear(old, **options).train(old.training)
    for name in names:
        model.set_submodule(name, new)


def convert(
    model: nn.Module,
    to: Literal["fp8", "lora", "w4"] = "fp8",
    *,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    fuse_mlps: bool = True,
    **options: Any,
) -> nn.Module:
    """Replaces the model's torch.nn.Linear layers in place, and returns it.

    `only` and `skip` name layers, or modules that hold them, with wildcards. `options` go to the
    new layer's `from_linear`. With `fuse_mlps`, the norm and the MLP of a known kind of decoder
    layer become an Fp8Mlp.
    """
    kind = LAYERS[one_of("to", to, list(LAYERS))]
    if type(model) is nn.Linear:
        return kind.from_linear(model, **options).train(model.training)
    names = [
        name
        for name, module in model.named_modules(remove_duplicate=False)
        if type(module) is nn.Linear  # A subclass may compute something else.
        if not isinstance(model.get_submodule(name.rpartition(".")[0]), _READS_WEIGHTS)
    ]
    chosen = names
    for keyword, given in (("only", only), ("skip", skip)):
        patterns = [given] if isinstance(given, str) else list(given)
        if unused := [p for p in patterns if not any(_matches(name, p) for name in names)]:
            raise ValueError(f"{keyword}: {unused[0]!r} matches none of the model's Linear layers")
        if patterns:
            keeps = keyword == "only"
            chosen = [n for n in chosen if any(_matches(n, p) for p in patterns) == keeps]
    if not chosen:
        raise ValueError("model: has no torch.nn.Linear to convert")
    if to == "fp8" and fuse_mlps:
        Fp8Linear.from_linear(nn.Linear(1, 1, device="meta"), **options)  # It checks the options.
        chosen = _fuse_mlps(
            model, chosen, "tensor" if options.get("scaling") == "tensor" else "block"
        )
    places: dict[int, list[str]] = {}  # A layer that stands in several places stays one layer.
    for name in chosen:
        places.setdefault(id(model.get_submodule(name)), []).append(name)
    for its in places.values():
        _replace(model, its, kind, options)
        # Or the next layer would lie in a freed block several times its size, and hold all of it.
        torch.cuda.empty_cache()
    return model
