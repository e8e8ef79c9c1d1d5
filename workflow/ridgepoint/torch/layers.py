"""Stand-ins for torch.nn.Linear."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from ridgepoint.runtime.checking import one_of
from ridgepoint.spec.launch import round_up
from ridgepoint.torch.products import linear_fp8, lora, quantise_fp8
from ridgepoint.torch.quantised import Layer, QuantisedModule
from ridgepoint.torch.tensors import as_type, autocast
from ridgepoint_kernels.common.scales import SCALE_BLOCK, scale_shape

SCALINGS = ("row", "block", "channel", "tensor")


class Fp8Linear(QuantisedModule):
    """A linear layer in FP8, for inference. It holds its weights in e4m3, and quantises each input.
    Rows of weights are padded to 16 bytes, so that TMA can read them at any width."""

    quantised, scales = ("weight",), ("weight_scale", "input_scale")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        scaling: str = "row",
        calibration: str = "none",
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.scaling = one_of("scaling", scaling, SCALINGS)
        shape = (out_features, round_up(in_features, 16))
        scales = scale_shape(out_features, in_features, scaling, is_weight=True)
        self.register_buffer("weight", torch.zeros(shape, dtype=torch.float8_e4m3fn, device=device))
        self.register_buffer("weight_scale", torch.ones(scales, dtype=torch.float32, device=device))
        self.calibration = calibration
        self._add_input_scale("input_scale", calibration, device)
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
            made.values.copy_(values)
            made.weight_scale.copy_(scales)
            if has_bias:
                made.bias.copy_(linear.bias.detach())
        return made

    @classmethod
    def holding(
        cls,
        values: Tensor,
        scales: Tensor,
        bias: Tensor | None,
        scaling: str,
        calibration: str = "none",
        input_scale: Tensor | None = None,
    ) -> Self:
        """Weights that are quantised already. Block scales need no padding, and one scale may
        stand for every row's."""
        n, k = values.shape
        made = cls(k, n, False, values.device, scaling=scaling, calibration=calibration)
        made.values.copy_(values)
        if scaling == "block":
            made.weight_scale[:, : scales.shape[1]] = scales
        else:
            made.weight_scale.copy_(scales)
        made.register_buffer("bias", bias)
        if input_scale is not None:
            made.input_scale.copy_(input_scale.reshape(1))
        return made

    @property
    def values(self) -> Tensor:
        return self.weight[:, : self.in_features]

    def scale_of_each(self, rows: slice) -> Tensor:
        """The scales for the weights of those rows, in a shape that broadcasts."""
        index = torch.arange(self.out_features, device=self.weight.device)[rows]
        if self.scaling != "block":
            return self.weight_scale.expand(self.out_features)[index, None]
        columns = torch.arange(self.in_features, device=self.weight.device)
        return self.weight_scale[index // SCALE_BLOCK][:, columns // SCALE_BLOCK]

    def dequantised(self) -> Tensor:
        return self.values.float() * self.scale_of_each(slice(None))

    def forward(self, x: Tensor) -> Tensor:
        x, buffers = autocast(x), self._buffers  # A module's attributes are slow to find.
        w, bias = buffers["weight"], buffers["bias"]
        if self.in_features % 16:
            w = w[:, : self.in_features]
        if bias is not None:
            bias = as_type(bias, torch.float16 if x.dtype == torch.float16 else torch.bfloat16)
        scales = buffers["weight_scale"], buffers["input_scale"]
        return as_type(linear_fp8(x, w, *scales, bias, self.scaling, self.calibration), x.dtype)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        calibration = "" if self.calibration == "none" else f", calibration={self.calibration}"
        return f"{sizes}, bias={self.bias is not None}, scaling={self.scaling}{calibration}"


class LoraLinear(Layer):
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
