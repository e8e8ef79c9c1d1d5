"""Runs the winners on your own PyTorch or CuPy arrays. docs/calls.md describes it."""

from ridgepoint.calls.arrays import Packed, Typed
from ridgepoint.calls.caller import Choice, lend_workspace, prepare
from ridgepoint.calls.choosing import TableWarning
from ridgepoint.calls.drawing import fill_normal, fill_uniform
from ridgepoint.calls.opening import open_context
from ridgepoint.calls.operations import cross_entropy, cross_entropy_backward, gemm, gemm_fp8, lora
from ridgepoint.calls.quantising import quantise_activations, quantise_weights
from ridgepoint.device.context import Context

__all__ = [
    "Choice",
    "Context",
    "Packed",
    "TableWarning",
    "Typed",
    "cross_entropy",
    "cross_entropy_backward",
    "fill_normal",
    "fill_uniform",
    "gemm",
    "gemm_fp8",
    "lend_workspace",
    "lora",
    "open_context",
    "prepare",
    "quantise_activations",
    "quantise_weights",
]
