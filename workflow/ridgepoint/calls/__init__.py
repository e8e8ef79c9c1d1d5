"""Runs the winners on your own PyTorch or CuPy arrays. docs/calls.md describes it."""

from ridgepoint.runtime.signature import Choice as Choice

# isort: split
# That import has made `kernels/` importable as `ridgepoint_kernels`.
from ridgepoint.calls.attention import paged_attention as paged_attention
from ridgepoint.calls.drawing import fill_normal as fill_normal
from ridgepoint.calls.drawing import fill_uniform as fill_uniform
from ridgepoint.calls.four_bit_formats import from_awq as from_awq
from ridgepoint.calls.four_bit_formats import from_gptq as from_gptq
from ridgepoint.calls.four_bit_weights import W4Weights as W4Weights
from ridgepoint.calls.four_bit_weights import quantise_w4 as quantise_w4
from ridgepoint.calls.gemms import gemm as gemm
from ridgepoint.calls.gemms import gemm_fp8 as gemm_fp8
from ridgepoint.calls.gemms import gemm_w4 as gemm_w4
from ridgepoint.calls.gemms import lora as lora
from ridgepoint.calls.gemms import mlp_fp8 as mlp_fp8
from ridgepoint.calls.generic import run as run
from ridgepoint.calls.losses import cross_entropy as cross_entropy
from ridgepoint.calls.losses import cross_entropy_backward as cross_entropy_backward
from ridgepoint.calls.opening import open_context as open_context
from ridgepoint.calls.preparing import lend_workspace as lend_workspace
from ridgepoint.calls.preparing import prepare as prepare
from ridgepoint.calls.quantising import quantise_activations as quantise_activations
from ridgepoint.calls.quantising import quantise_weights as quantise_weights
from ridgepoint.device.context import Context as Context
from ridgepoint.runtime.arrays import Packed as Packed
from ridgepoint.runtime.arrays import Typed as Typed
from ridgepoint.runtime.choice import SlowCallWarning as SlowCallWarning
from ridgepoint.runtime.choice import TableWarning as TableWarning

__all__ = sorted(name for name, value in globals().items() if callable(value))
