"""The calls of the matrix products."""

from typing import Any, Literal, TypeVar

from ridgepoint.calls import signatures
from ridgepoint.device.context import Context
from ridgepoint.runtime.caller import caller_of
from ridgepoint.runtime.checking import with_optional
from ridgepoint_kernels.common.epilogue import Activation

Scaling = Literal["tensor", "row", "block", "channel"]
Result = TypeVar("Result")


def gemm(
    context: Context,
    x: Any,
    w: Any,
    y: Result,
    *,
    bias: Any = None,
    activation: Activation = "none",
    residual: Any = None,
    layout: Literal["nt", "nn", "tn", "tt"] = "nt",
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = activation(x w + bias) + residual, in fp16, bf16 or fp32. `layout` says which are
    transposed: nt is x wᵀ."""
    arrays = with_optional({"x": x, "w": w, "y": y}, bias=bias, residual=residual)
    keywords = {"activation": activation, "layout": layout, "chained": chained, "atomic": atomic}
    caller_of(context).call(signatures.GEMM, arrays, keywords)
    return y


def gemm_fp8(
    context: Context,
    x: Any,
    w: Any,
    x_scale: Any,
    w_scale: Any,
    y: Result,
    *,
    scaling: Scaling = "tensor",
    y_scale: Any = None,
    out_scaling: Literal["given", "block"] = "given",
    bias: Any = None,
    activation: Activation = "none",
    residual: Any = None,
    chained: bool = False,
    atomic: bool = False,
    fast_accumulation: bool = False,
    follows_quantiser: bool = False,
) -> Result:
    """y = activation(x wᵀ + bias) + residual, of scaled FP8 operands. y is bf16, fp16, or with
    `y_scale` e4m3. With `out_scaling="block"`, the call writes `y_scale`."""
    arrays = with_optional(
        {"x": x, "w": w, "x_scale": x_scale, "w_scale": w_scale, "y": y},
        y_scale=y_scale,
        bias=bias,
        residual=residual,
    )
    keywords = {
        "scaling": scaling,
        "activation": activation,
        "out_scaling": out_scaling,
        "chained": chained,
        "atomic": atomic,
        "fast_accumulation": fast_accumulation,
        "follows_quantiser": follows_quantiser,
    }
    caller_of(context).call(signatures.gemm_fp8, arrays, keywords)
    return y


def gemm_w4(
    context: Context,
    x: Any,
    w: Any,
    scales: Any,
    y: Result,
    *,
    zeros: Any = None,
    group: Literal[128, 64, 32] = 128,
    bias: Any = None,
    activation: Activation = "none",
    residual: Any = None,
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = activation(x wᵀ + bias) + residual, where w holds two weights in each byte. The tuned
    kernel needs w, the scales and any zeros to be Packed."""
    arrays = with_optional(
        {"x": x, "w": w, "scales": scales, "y": y}, zeros=zeros, bias=bias, residual=residual
    )
    keywords = {"group": group, "activation": activation, "chained": chained, "atomic": atomic}
    caller_of(context).call(signatures.gemm_w4, arrays, keywords)
    return y


def lora(
    context: Context,
    x: Any,
    w: Any,
    a: Any,
    b: Any,
    y: Result,
    *,
    bias: Any = None,
    alpha: float = 1.0,
    layout: Literal["nt", "nn"] = "nt",
    chained: bool = False,
    atomic: bool = False,
) -> Result:
    """y = x (W + alpha A B) + bias. In the layout nt, w, a and b are as PyTorch stores them."""
    arrays = with_optional({"x": x, "w": w, "a": a, "b": b, "y": y}, bias=bias)
    keywords = {"alpha": alpha, "layout": layout, "chained": chained, "atomic": atomic}
    caller_of(context).call(signatures.LORA, arrays, keywords)
    return y


def mlp_fp8(
    context: Context,
    x: Any,
    gain: Any,
    w_gate_up: Any,
    gate_up_scale: Any,
    w_down: Any,
    down_scale: Any,
    y: Result,
    *,
    scaling: Literal["tensor", "block", "row", "interleaved"] = "tensor",
    epsilon: float = 1e-5,
    has_residual: bool = True,
    chained: bool = False,
) -> Result:
    """y = x + down(SwiGLU(gate and up(RMSNorm(x)))). The rows of gate and up alternate."""
    arrays = {
        "x": x,
        "gain": gain,
        "w_gate_up": w_gate_up,
        "gate_up_scale": gate_up_scale,
        "w_down": w_down,
        "down_scale": down_scale,
        "y": y,
    }
    options = {"scaling": scaling, "epsilon": epsilon, "has_residual": has_residual}
    caller_of(context).call(signatures.MLP_FP8, arrays, options | {"chained": chained})
    return y
