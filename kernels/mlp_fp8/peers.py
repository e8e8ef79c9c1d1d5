"""The libraries to beat, put together as a serving engine does it: gate and up are one GEMM, and
one launch of glue.py comes before each GEMM."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from ridgepoint.catalog.arrays import on_stream, torch_tensor
from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Binding, ExternalCall, Launch, Matmul, Program, Step
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..common.libraries import WORKSPACE
from ..common.pytorch import TORCH, torch_step
from ..common.scales import SCALE_BLOCK
from ..gemm_fp8.peers import ACCUMULATION, DEEPGEMM, deepgemm_multiply
from .problem import quantised, sizes

NORMAL, INNER = ("normal", "normal_scale"), ("inner", "inner_scale")


def _glue() -> ModuleType:
    """Planning must not import Triton."""
    from . import glue

    return glue


def _norm(case: Case, weight_scale: str | None = None) -> Step:
    def call(x: Any, gain: Any, values: Any, scales: Any, factor: Any) -> None:
        to = _glue().Quantised(values, scales, weight_scale=factor)
        _glue().norm(x, gain, float(case.options["epsilon"]), to)

    return torch_step("norm", call, "x", "gain", *NORMAL, weight_scale)


def _swiglu(
    row_scales: str | None = None, weight_scale: str | None = None, fixed_scale: float = 1
) -> ExternalCall:
    def call(both: Any, x_scales: Any, values: Any, scales: Any, factor: Any) -> None:
        to = _glue().Quantised(values, scales, float(fixed_scale), factor)
        _glue().activate(both, to, row_scales=x_scales)

    return torch_step("SwiGLU", call, "both", row_scales, *INNER, weight_scale)


def calibrated_swiglu(*weights: str) -> ExternalCall:
    """`weights` names the norm's gain, gate and up, and their scale."""

    def bind(binding: Binding) -> Callable[[], None]:
        if (key := ("fixed scale", binding.addresses[weights[1]])) not in binding.kept:
            tensors = map(partial(torch_tensor, binding), weights)
            with on_stream(binding, uses_torch=True):
                binding.kept[key] = _glue().calibrated_scale(*tensors)
        return _swiglu(fixed_scale=binding.kept[key]).bind(binding)

    return replace(_swiglu(), bind=bind, prepares=True)


def _finish(case: Case, down: str, row_scales: str | None = None) -> Step:
    return torch_step(
        "finish", lambda *tensors: _glue().finish(*tensors), down, "y", row_scales, _residual(case)
    )


def _residual(case: Case) -> str | None:
    return "x" if case.options["has_residual"] else None


def _scratch(case: Case, scale_shape: tuple[int, ...] = ()) -> list[Buffer]:
    """`scale_shape` replaces that of the activations' block scales."""
    m, h, i = sizes(case)
    found = [*quantised("normal", m, h), *quantised("inner", m, i)]
    found = [replace(b, shape=scale_shape or b.shape) if b.dtype == "fp32" else b for b in found]
    return [*found, Buffer("both", (m, 2 * i), "bf16", Role.SCRATCH)]


def ones_of(name: str, *shape: int) -> tuple[Buffer, Launch]:
    ones = Buffer(name, shape, "fp32", Role.CONSTANT)
    return ones, Launch("fill_with_ones", (1,), (256,), (Pointer(name), ones.count))


def _scaled_in_the_gemms(
    case: Case, swiglu: Step, scale_shape: tuple[int, ...] = (), fast: bool = False
) -> Program:
    matmul = partial(Matmul, scaling=str(case.options["scaling"]), fast_accumulation=fast)
    up, down = (
        matmul(x, f"w_{name}", y, WORKSPACE.name, f"{x}_scale", f"{name}_scale")
        for x, name, y in (("normal", "gate_up", "both"), ("inner", "down", "y"))
    )
    steps = (_norm(case), up, swiglu, replace(down, addend=_residual(case)))
    return Program(steps, (WORKSPACE, *_scratch(case, scale_shape)))


def _scaled_by_rows(case: Case, last_scales: str) -> Program:
    """The glue applies the rows' scales, which leaves cuBLASLt its fastest kernels; or down does,
    which saves a launch."""
    m, h, _ = sizes(case)
    (ones, fill), buffers = ones_of("ones", h), _scratch(case, (m, 1))
    steps = [
        _norm(case),
        Matmul("normal", "w_gate_up", "both", WORKSPACE.name, ones.name, "gate_up_scale"),
        _swiglu("normal_scale", "down_scale"),
    ]
    down = Matmul("inner", "w_down", "y", WORKSPACE.name, ones.name, ones.name)
    if last_scales == "epilogue":
        steps.append(replace(down, x_scale="inner_scale", scaling="row", addend=_residual(case)))
    else:
        buffers.append(Buffer("down", (m, h), "bf16", Role.SCRATCH))
        steps += [replace(down, y="down"), _finish(case, "down", "inner_scale")]
    return Program(tuple(steps), (WORKSPACE, ones, *buffers), (fill,))


def takes(options: Params, params: Params) -> None:
    require(options["scaling"] in ("tensor", "block"), "is set up for tensor and block scales only")
    require(options["calibration"] == "none", "is set up for the calibration none only")


def calibrated_takes(options: Params, params: Params) -> None:
    require(options["scaling"] == "tensor", "takes tensor scales only")
    takes(options, params)


def cublaslt_takes(options: Params, params: Params) -> None:
    takes(options, params)
    is_taken = options["scaling"] == "tensor" or params["last_scales"] == "epilogue"
    require(is_taken, "applies block scales in the GEMM only")


def cublaslt(case: Case, params: Params, card: Card) -> Program:
    if case.options["scaling"] == "block":
        case.require_multiple(SCALE_BLOCK, "H", "I")
        case.require_multiple(4, "M")
        return _scaled_in_the_gemms(case, _swiglu())
    case.require_multiple(16, "H", "I")
    return _scaled_by_rows(case, params["last_scales"])


def cublaslt_calibrated(case: Case, params: Params, card: Card) -> Program:
    """The activations' scales are fixed beforehand, which makes the cheapest glue."""
    case.require_multiple(16, "H", "I")
    swiglu = calibrated_swiglu("gain", "w_gate_up", "gate_up_scale")
    return _scaled_in_the_gemms(case, swiglu, (1,), params["accumulation"] == "fast")


def deepgemm_step(x: str, w: str, w_scale: str, y: str) -> Step:
    def multiply(*tensors: Any) -> None:
        import deep_gemm

        deep_gemm.set_pdl(True)  # It follows glue of the same call, so it may overlap in any mode.
        deepgemm_multiply(*tensors)

    return torch_step("DeepGEMM", multiply, x, f"{x}_scale", w, w_scale, y)


def deepgemm(case: Case, params: Params, card: Card) -> Program:
    """It takes only block scales. For a tensor's scale it gets ones, and the glue puts that scale
    into those of the activations."""
    _, h, i = sizes(case)
    up_scale, down_scale, ones = "gate_up_scale", "down_scale", []
    if case.options["scaling"] == "block":
        # This library takes no padding in the scales.
        case.require_multiple(4 * SCALE_BLOCK, "H", "I")
        norm, swiglu = _norm(case), _swiglu()
    else:
        case.require_multiple(SCALE_BLOCK, "H", "I")
        norm, swiglu = _norm(case, up_scale), _swiglu(weight_scale=down_scale)
        up_scale, down_scale, h, i = "up_ones", "down_ones", h // SCALE_BLOCK, i // SCALE_BLOCK
        ones = [ones_of(up_scale, 2 * i, h), ones_of(down_scale, h, i)]
    steps = [
        norm,
        deepgemm_step("normal", "w_gate_up", up_scale, "both"),
        swiglu,
        deepgemm_step("inner", "w_down", down_scale, "y"),
    ]
    if case.options["has_residual"]:
        steps.append(_finish(case, "y"))
    buffers = (*_scratch(case), *(buffer for buffer, _ in ones))
    return Program(tuple(steps), buffers, tuple(fill for _, fill in ones))


PEERS = (
    Variant(
        "cublaslt",
        "mlp_fp8/ones.cu",
        cublaslt,
        {"last_scales": Parameter("epilogue", ("epilogue", "glue"))},
        ({"last_scales": ["epilogue", "glue"]},),
        kind="peer",
        min_capability=89,
        takes=cublaslt_takes,
        package=TORCH,
    ),
    Variant(
        "cublaslt_calibrated",
        None,
        cublaslt_calibrated,
        {"accumulation": Parameter("fp32", ACCUMULATION)},
        ({"accumulation": ACCUMULATION},),
        kind="peer",
        min_capability=89,
        takes=calibrated_takes,
        package=TORCH,
    ),
    Variant(
        "deepgemm",
        "mlp_fp8/ones.cu",
        deepgemm,
        kind="peer",
        only_arch="sm_90a",
        takes=takes,
        package=DEEPGEMM,
    ),
)
