"""The libraries to beat, each at the same scaling as ours."""

from typing import Any

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Argument, LauncherArgument, Pointer
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import HostCall, Matmul, Program
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Package, Variant

from ..common import epilogue, stack
from ..common.libraries import WORKSPACE
from ..common.pytorch import torch_program
from ..common.scales import SCALE_BLOCK
from .problem import finds_scales, scales_alike, scales_output

ACCUMULATION = ("fp32", "fast")
DEEPGEMM = Package("sgl-deep-gemm", "pip install sgl-deep-gemm==0.1.4.post1 torch==2.11.0")
CUTLASS_KERNELS = (
    "pingpong_64x128x128",
    "swapped_64x16x256",
    "swapped_64x64x256",
    "cooperative_128x128x128",
    "stream_k_128x128x128",
)


def _accuracy(params: Params) -> str:
    return "fast" if params["accumulation"] == "fast" else "standard"


def takes_usual_scales(options: Params, params: Params) -> None:
    require(scales_alike(options), "needs the w_scaling same")
    stack.require_one_matrix(options)


def cublaslt(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(16, "K")
    scaling, fast = str(case.options["scaling"]), params["accumulation"] == "fast"
    require(scaling != "channel", "takes no scale for the tensor beside one for each channel")
    require(not case.pitches.keys() & {"x_scale", "w_scale"}, "needs its own layout of scales")
    require(not finds_scales(case.options), "finds no scales for its output on Hopper")
    if scaling == "block":
        case.require_multiple(4, "M", "N")
    y_scale = "y_scale" if scales_output(case) else None
    step = Matmul("x", "w", "y", WORKSPACE.name, "x_scale", "w_scale", y_scale, scaling, fast)
    return Program((epilogue.in_cublaslt(step, case),), (WORKSPACE,), accuracy=_accuracy(params))


def deepgemm_takes(options: Params, params: Params) -> None:
    takes_usual_scales(options, params)
    wanted = {"scaling": "block", "x_dtype": "e4m3", "w_dtype": "e4m3", "out_dtype": "bf16"}
    require(wanted.items() <= options.items(), "takes block-scaled e4m3 with bf16 output only")
    epilogue.require_none(options)


def deepgemm_multiply(x: Any, x_scale: Any, w: Any, w_scale: Any, y: Any) -> None:
    import deep_gemm

    # Compiled for this weight's shape.
    deep_gemm.fp8_gemm_nt((x, x_scale.T[: len(x)]), (w, w_scale), y, compiled_dims="nk")


def deepgemm(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(16, "N")
    # This library takes no padding in the weights' scales.
    case.require_multiple(4 * SCALE_BLOCK, "K")

    def allow_overlap(allowed: bool) -> None:
        import deep_gemm

        deep_gemm.set_pdl(allowed)

    names = ("x", "x_scale", "w", "w_scale", "y")
    return torch_program(deepgemm_multiply, *names, allow_overlap=allow_overlap)


def cutlass_takes(options: Params, params: Params) -> None:
    takes_usual_scales(options, params)
    require(
        options["scaling"] in ("tensor", "block"), "is set up for tensor and block scaling only"
    )
    epilogue.require_none(options)
    require(options["out_dtype"] != "e4m3", "is set up for 16-bit output only")
    fast = params["accumulation"] == "fast"
    require(not (fast and options["scaling"] == "block"), "block scaling has no fast accumulation")


def cutlass(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(16, "N", "K")
    if case.options["scaling"] == "block":  # This library takes no padding in the scales.
        case.require_multiple(4, "M")
        case.require_multiple(4 * SCALE_BLOCK, "K")

    arguments: tuple[Argument, ...] = (
        *map(Pointer, ("x", "w", "y", "x_scale", "w_scale", WORKSPACE.name)),
        *(case.shape[name] for name in "MNK"),
        WORKSPACE.nbytes,
        card.multiprocessors,
        LauncherArgument.CHAINED,
        LauncherArgument.STREAM,
    )
    # A tile of 256 along K keeps its sums in the tensor cores longer than the bound assumes.
    is_deep = params["kernel"].endswith("x256") and case.options["scaling"] == "tensor"
    return Program(
        (HostCall("multiply", arguments),),
        (WORKSPACE,),
        accuracy="fast" if is_deep else _accuracy(params),
    )


PEERS = (
    Variant(
        "cublaslt",
        None,
        cublaslt,
        {"accumulation": Parameter("fp32", ACCUMULATION)},
        ({"accumulation": ACCUMULATION},),
        kind="peer",
        series=("accumulation",),
        min_capability=89,
        takes=takes_usual_scales,
    ),
    Variant(
        "deepgemm",
        None,
        deepgemm,
        kind="peer",
        only_arch="sm_90a",
        takes=deepgemm_takes,
        package=DEEPGEMM,
    ),
    Variant(
        "cutlass",
        "gemm_fp8/cutlass.cu",
        cutlass,
        {
            "kernel": Parameter(CUTLASS_KERNELS[0], CUTLASS_KERNELS, compile_time=True),
            "accumulation": Parameter("fp32", ACCUMULATION, compile_time=True),
        },
        ({"kernel": CUTLASS_KERNELS, "accumulation": ACCUMULATION},),
        kind="peer",
        series=("kernel",),
        only_arch="sm_90a",
        takes=cutlass_takes,
        launchers=("multiply",),
        package=Package(
            "nvidia-cutlass",
            "pip install --no-deps nvidia-cutlass==4.2.0.0",
            headers="cutlass_library/source/include",
            flags="--expt-relaxed-constexpr -DNDEBUG",
        ),
        on_request=True,  # Each build takes a minute or more.
    ),
)
