"""The libraries to beat: gate and up as one GEMM, and the glue fused by torch.compile."""

from dataclasses import replace
from typing import Any

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Matmul, Program, Step
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..gemm_fp8.peers import DEEPGEMM, deepgemm_multiply
from ..gemm_fp8.problem import SCALE_BLOCK
from ..harness.libraries import WORKSPACE
from ..harness.pytorch import TORCH, compiled, torch_program
from .problem import quantised, sizes

NORMAL, INNER = ("normal", "normal_scale"), ("inner", "inner_scale")


def _glue(function: str, *names: str, settings: tuple[float, ...] = ()) -> Step:
    def call(*tensors: Any) -> None:
        from . import glue

        compiled(getattr(glue, function))(*settings, *tensors)

    return torch_program(call, *names).steps[0]


def _norm(case: Case) -> Step:
    return _glue("norm", "x", "gain", *NORMAL, settings=(float(case.options["epsilon"]),))


def _scratch(case: Case) -> list[Buffer]:
    m, h, i = sizes(case)
    found = [*quantised("normal", m, h), *quantised("inner", m, i)]
    if case.options["scaling"] == "tensor":
        found = [replace(b, shape=(m,)) if b.dtype == "fp32" else b for b in found]
    return [*found, Buffer("both", (m, 2 * i), "bf16", Role.SCRATCH)]


def _block_scaled(case: Case) -> Program:
    case.require_multiple(SCALE_BLOCK, "H", "I")
    case.require_multiple(4, "M")
    up, down = (
        Matmul(x, f"w_{name}", y, WORKSPACE.name, f"{x}_scale", f"{name}_scale", scaling="block")
        for x, name, y in (("normal", "gate_up", "both"), ("inner", "down", "y"))
    )
    down = replace(down, addend="x" if case.options["has_residual"] else None)
    steps = (_norm(case), up, _glue("swiglu", "both", *INNER), down)
    return Program(steps, (WORKSPACE, *_scratch(case)))


def _tensor_scaled(case: Case, last_scales: str) -> Program:
    """One scale for all of an activation would take a further launch, so each row has its own. The
    glue applies them, which leaves cuBLASLt its fastest kernels; or down does, which saves a
    launch."""
    case.require_multiple(16, "H", "I")
    (m, h, _), has_residual = sizes(case), case.options["has_residual"]
    ones, buffers = Buffer("ones", (h,), "fp32", Role.CONSTANT), _scratch(case)
    steps = [
        _norm(case),
        Matmul("normal", "w_gate_up", "both", WORKSPACE.name, ones.name, "gate_up_scale"),
        _glue("scaled_swiglu", "both", "normal_scale", "down_scale", *INNER),
    ]
    down = Matmul("inner", "w_down", "y", WORKSPACE.name, ones.name, ones.name)
    if last_scales == "epilogue":
        addend = "x" if has_residual else None
        steps.append(replace(down, x_scale="inner_scale", scaling="row", addend=addend))
    else:
        buffers.append(Buffer("down", (m, h), "bf16", Role.SCRATCH))
        name, *rest = ("scaled_sum", "x", "y") if has_residual else ("scaled", "y")
        steps += [replace(down, y="down"), _glue(name, "down", "inner_scale", *rest)]
    fill = Launch("fill_with_ones", (1,), (256,), (Pointer(ones.name), h))
    return Program(tuple(steps), (WORKSPACE, ones, *buffers), (fill,))


def cublaslt_takes(options: Params, params: Params) -> None:
    is_taken = options["scaling"] == "tensor" or params["last_scales"] == "epilogue"
    require(is_taken, "applies block scales in the GEMM only")


def cublaslt(case: Case, params: Params, card: Card) -> Program:
    if case.options["scaling"] == "block":
        return _block_scaled(case)
    return _tensor_scaled(case, params["last_scales"])


def deepgemm(case: Case, params: Params, card: Card) -> Program:
    """Each GEMM follows glue of the same call, and so may start early in any mode."""
    case.require_multiple(4 * SCALE_BLOCK, "H", "I")  # It takes no padding in the weights' scales.

    def multiply(*tensors: Any) -> None:
        import deep_gemm

        deep_gemm.set_pdl(True)
        deepgemm_multiply(*tensors)

    steps = (
        _norm(case),
        *torch_program(multiply, *NORMAL, "w_gate_up", "gate_up_scale", "both").steps,
        _glue("swiglu", "both", *INNER),
        *torch_program(multiply, *INNER, "w_down", "down_scale", "y").steps,
        *([_glue("add", "x", "y")] if case.options["has_residual"] else []),
    )
    return Program(steps, tuple(_scratch(case)))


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
        "deepgemm",
        None,
        deepgemm,
        kind="peer",
        only_arch="sm_90a",
        takes=lambda options, _: require(options["scaling"] == "block", "takes block scales only"),
        package=DEEPGEMM,
    ),
)
