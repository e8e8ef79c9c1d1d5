"""What the formats share: the tensors of one layer, and the layers that they become."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ridgepoint.runtime.checking import one_of
from ridgepoint.spec.launch import ceil_div
from ridgepoint.torch.layers import Fp8Linear
from ridgepoint_kernels.common.scales import SCALE_BLOCK

Config = Mapping[str, Any]  # A checkpoint's quantization_config.
BLOCK = [SCALE_BLOCK, SCALE_BLOCK]


class Stored(dict[str, Tensor]):
    """A layer's tensors, by the last part of their names. A format takes out those that it reads,
    so any that remain show that the layer is of another format."""

    def take(self, *names: str) -> Tensor:
        """The first of them that is there."""
        for name in names:
            if name in self:
                return self.pop(name)
        raise ValueError(f"has no {names[0]}")


class Written(NamedTuple):
    config: Config
    tensors: dict[str, dict[str, Tensor]]  # For each layer.


def require(config: Config, key: str, *taken: Any) -> Any:
    """The value of a key of the config. The first of those that are taken is its default."""
    if (value := config.get(key, taken[0])) not in taken:
        raise ValueError(f"{key} is {value!r}, and only {' or '.join(map(repr, taken))} is taken")
    return value


def read_fp8(
    stored: Stored,
    scales: Tensor,
    weights: str,
    inputs: str,
    input_scale: Tensor | None = None,
) -> Fp8Linear:
    """The weights have a scale for each `tensor`, `channel` or `block`. The inputs are scaled by
    `tensor` or by `token`, or by an `input_scale` that is `fixed`, or by token and `capped`."""
    values = stored.take("weight")
    one_of("weight", str(values.dtype).removeprefix("torch."), ["float8_e4m3fn"], "dtype")
    if values.dim() != 2:
        raise ValueError(f"weight: has the shape {tuple(values.shape)}, which should be a matrix")
    blocks = tuple(ceil_div(size, SCALE_BLOCK) for size in values.shape)
    wanted = {"tensor": (1,), "channel": (len(values),), "block": blocks}[weights]
    if (scales.shape if weights == "block" else scales.flatten().shape) != wanted:
        found = tuple(scales.shape)
        raise ValueError(f"its scales have the shape {found}, and one a {weights} needs {wanted}")
    if input_scale is not None and not (input_scale.numel() == 1 and input_scale > 0):
        raise ValueError("input_scale: should be one positive number")
    scaling = weights if weights == "block" or inputs == "tensor" else "row"
    calibration = inputs if input_scale is not None else "none"
    scales, bias = scales.float().reshape(wanted), stored.pop("bias", None)
    return Fp8Linear.holding(values, scales, bias, scaling, calibration, input_scale)


def written_fp8(layer: Fp8Linear) -> dict[str, Tensor]:
    scales = layer.weight_scale
    if layer.scaling == "block":
        scales = scales[:, : ceil_div(layer.in_features, SCALE_BLOCK)]
    elif layer.scaling != "tensor":
        scales = scales[:, None]
    return {"weight": layer.values, "weight_scale": scales}


def as_words(pairs: Tensor) -> Tensor:
    """A matrix of bytes, whose rows are padded to whole words."""
    padded = torch.nn.functional.pad(pairs, (0, -pairs.shape[1] % 4))
    return padded.ravel().view(torch.int32).view(len(pairs), -1)


def on_the_host(layer: Any, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, with the layer's bias."""
    tensors = {**tensors} if layer.bias is None else {**tensors, "bias": layer.bias}
    return {name: each.to("cpu", copy=True).contiguous() for name, each in tensors.items()}
