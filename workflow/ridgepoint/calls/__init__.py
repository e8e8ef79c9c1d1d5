"""Runs the winners on your own PyTorch or CuPy arrays. docs/calls.md describes it."""

from ridgepoint.calls.arrays import Packed as Packed
from ridgepoint.calls.arrays import Typed as Typed
from ridgepoint.calls.caller import lend_workspace as lend_workspace
from ridgepoint.calls.caller import prepare as prepare
from ridgepoint.calls.choosing import SlowCallWarning as SlowCallWarning
from ridgepoint.calls.choosing import TableWarning as TableWarning
from ridgepoint.calls.drawing import fill_normal as fill_normal
from ridgepoint.calls.drawing import fill_uniform as fill_uniform
from ridgepoint.calls.generic import run as run
from ridgepoint.calls.opening import open_context as open_context
from ridgepoint.calls.resolving import Choice as Choice
from ridgepoint.device.context import Context as Context

# isort: split
# One line for each typed call. The imports above have made `kernels/` importable under this name.
from ridgepoint_kernels.cross_entropy.call import cross_entropy as cross_entropy
from ridgepoint_kernels.cross_entropy_backward.call import (
    cross_entropy_backward as cross_entropy_backward,
)
from ridgepoint_kernels.gemm.call import gemm as gemm
from ridgepoint_kernels.gemm_fp8.call import gemm_fp8 as gemm_fp8
from ridgepoint_kernels.gemm_w4.call import gemm_w4 as gemm_w4
from ridgepoint_kernels.gemm_w4.weights import W4Weights as W4Weights
from ridgepoint_kernels.gemm_w4.weights import from_awq as from_awq
from ridgepoint_kernels.gemm_w4.weights import from_gptq as from_gptq
from ridgepoint_kernels.gemm_w4.weights import quantise_w4 as quantise_w4
from ridgepoint_kernels.lora.call import lora as lora
from ridgepoint_kernels.mlp_fp8.call import mlp_fp8 as mlp_fp8
from ridgepoint_kernels.quantise_fp8.call import quantise_activations as quantise_activations
from ridgepoint_kernels.quantise_fp8.call import quantise_weights as quantise_weights

__all__ = sorted(name for name, value in globals().items() if callable(value))
