"""The operations as PyTorch operators, layers and losses. docs/torch.md describes them."""

from ridgepoint.torch.attention import attend as paged_attention
from ridgepoint.torch.checkpoints.adapters import save_adapters as save_adapters
from ridgepoint.torch.checkpoints.loading import load as load
from ridgepoint.torch.contexts import use_table as use_table
from ridgepoint.torch.converting import convert as convert
from ridgepoint.torch.converting import merge_adapters as merge_adapters
from ridgepoint.torch.decoder.decoder import Decoder as Decoder
from ridgepoint.torch.four_bits import W4Linear as W4Linear
from ridgepoint.torch.layers import Fp8Linear as Fp8Linear
from ridgepoint.torch.layers import LoraLinear as LoraLinear
from ridgepoint.torch.linear_loss import linear_cross_entropy as linear_cross_entropy
from ridgepoint.torch.loss import cross_entropy as cross_entropy
from ridgepoint.torch.mlp import Fp8Mlp as Fp8Mlp
from ridgepoint.torch.replacing import ConversionWarning as ConversionWarning

__all__ = [
    "ConversionWarning",
    "Decoder",
    "Fp8Linear",
    "Fp8Mlp",
    "LoraLinear",
    "W4Linear",
    "convert",
    "cross_entropy",
    "linear_cross_entropy",
    "load",
    "merge_adapters",
    "paged_attention",
    "save_adapters",
    "use_table",
]
