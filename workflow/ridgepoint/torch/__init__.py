"""The operations as PyTorch operators, layers and losses. docs/torch.md describes them."""

from ridgepoint.torch.contexts import use_table as use_table
from ridgepoint.torch.four_bits import W4Linear as W4Linear
from ridgepoint.torch.layers import Fp8Linear as Fp8Linear
from ridgepoint.torch.layers import LoraLinear as LoraLinear
from ridgepoint.torch.layers import convert as convert
from ridgepoint.torch.linear_loss import linear_cross_entropy as linear_cross_entropy
from ridgepoint.torch.loss import cross_entropy as cross_entropy
from ridgepoint.torch.mlp import Fp8Mlp as Fp8Mlp

__all__ = [
    "Fp8Linear",
    "Fp8Mlp",
    "LoraLinear",
    "W4Linear",
    "convert",
    "cross_entropy",
    "linear_cross_entropy",
    "use_table",
]
