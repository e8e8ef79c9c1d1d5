"""PyTorch's _weight_int4pack_mm, whose weight is (its 4 bits - 8) times a scale, plus an offset."""

from typing import Any

import torch

INNER_K_TILES = 8  # The most that it takes.


def scales_and_offsets(scales: Any, zeros: Any) -> Any:
    offsets = torch.zeros_like(scales) if zeros is None else (8 - zeros.float()) * scales
    return torch.stack([scales.T, offsets.T.to(scales.dtype)], 2).contiguous()


def repacked(w: Any, scales: Any, zeros: Any = None) -> dict[str, Any]:
    high_first = w << 4 | w >> 4
    packed = torch._convert_weight_to_int4pack(high_first, INNER_K_TILES)
    return {"packed": packed, "factors": scales_and_offsets(scales, zeros)}


def multiply(x: Any, packed: Any, factors: Any, group: int) -> Any:
    return torch._weight_int4pack_mm(x, packed, group, factors)
