"""The layer as a chain of other operations' kernels. Q, K and V are one launch, though each keeps
its own array, and so are gate and up. SwiGLU and both residuals are in the GEMMs' epilogues, and
RoPE and the cache's write are in attention.

Limit: memory bandwidth, as long as some kernel is loading weights or old tokens at every moment.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ridgepoint.errors import require
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.sequence import Part, Sequence

from ..common.stack import SUFFIXES
from ..gemm_fp8 import operation as gemm_fp8
from ..gemm_pipeline.pipeline import RELEASE_STEPS
from ..gemm_w4 import operation as gemm_w4
from ..mlp_fp8.sequences import GEMM_PARAMETERS, block_scaled_case
from ..quantise_fp8.in_a_chain import VARIANT as IN_A_CHAIN
from ..quantise_fp8.operation import OPERATION as QUANTISE
from . import attention, norm
from .problem import QKV, scaling_of, sizes

CACHE_OPERANDS = ("k_cache", "v_cache", "page_table", "seq_lens", "k_scale", "v_scale")
Product = tuple[int, int, dict[str, Value]]  # N, K and the options of a GEMM.


def _qkv(case: Case) -> Product:
    s = sizes(case)
    options = {"matrices": 3, "later_rows": s.key_width, "has_bias": case.options["has_bias"]}
    return s.qkv_width, s.hidden, options


def _output(case: Case) -> Product:
    return *sizes(case).projections["w_o"], {"has_residual": True}


def _up(case: Case) -> Product:
    return *sizes(case).projections["w_up"], {"activation": "swiglu"}


def _down(case: Case) -> Product:
    return *sizes(case).projections["w_down"], {"has_residual": True}


def _names(weights: tuple[str, ...], scales: str) -> dict[str, str]:
    """Ours, for a GEMM's constants."""
    endings = {"w": "", scales: "_scale", "zeros": "_zeros", "bias": "_bias"}
    return {
        operand + suffix: matrix + ending
        for matrix, suffix in zip(weights, SUFFIXES, strict=False)
        for operand, ending in endings.items()
    }


def _fp8_gemm(
    name: str, product: Callable[[Case], Product], weights: tuple[str, ...], x: str, **others: str
) -> Part:
    def part_case(case: Case) -> Case:
        n, k, options = product(case)
        options["out_dtype"] = "bf16" if product is _up else case.options["dtype"]
        return block_scaled_case(
            sizes(case).rows, n, k, scaling_of(weights[0], case.options), **options
        )

    buffers = {"x": x, "x_scale": f"{x}_scale", **_names(weights, "w_scale"), **others}
    variant = gemm_fp8.OPERATION.dispatchable["tma_wgmma"]
    parameters = dict(GEMM_PARAMETERS)
    if product is _qkv:  # Attention's loads would compete with this one's last.
        parameters["release_steps"] = replace(parameters["release_steps"], default=RELEASE_STEPS)
    # Memory idles while a quantiser follows attention, and is busy before the other GEMMs.
    parameters["prefetch_mb"] = Parameter(2 if product is _output else 0, minimum=0)
    return Part(name, gemm_fp8.OPERATION, variant, part_case, buffers, parameters)


def _w4_gemm(
    name: str, product: Callable[[Case], Product], weights: tuple[str, ...], **others: str
) -> Part:
    def part_case(case: Case) -> Case:
        n, k, options = product(case)
        options |= {n: case.options[n] for n in ("dtype", "group", "zero_points", "fp16_scales")}
        return gemm_w4.OPERATION.case(
            sizes(case).rows, n, k, **options | {"matrices": len(weights)}
        )

    variant = gemm_w4.OPERATION.dispatchable["tma_wgmma"]
    parameters = {
        n: variant.parameters[n]
        for n in (*GEMM_PARAMETERS, "blocks_per_sm")
        if n in variant.parameters
    }
    buffers = _names(weights, "scales") | others
    return Part(
        name, gemm_w4.OPERATION, variant, part_case, buffers, parameters, releases_early=True
    )


def _quantiser(name: str, product: Callable[[Case], Product], wide: str, gain: str = "") -> Part:
    """It makes the x of that product, under its own name."""

    def part_case(case: Case) -> Case:
        options: dict[str, Value] = {
            "scaling": "block",
            "has_norm": bool(gain),
            "epsilon": case.options["epsilon"],
        }
        dtype = "bf16" if product is _down else case.options["dtype"]
        return QUANTISE.case(sizes(case).rows, product(case)[1], dtype=dtype, **options)

    buffers = {"wide": wide, "gain": gain, "values": name, "scales": f"{name}_scale"}
    return Part(name, QUANTISE, IN_A_CHAIN, part_case, buffers, releases_early=True)


def _norm(name: str, x: str, gain: str) -> Part:
    operation, buffers = norm.OPERATION, {"x": x, "gain": gain, "y": name}

    def part_case(case: Case) -> Case:
        options = {option: case.options[option] for option in operation.options}
        return operation.case(sizes(case).rows, case.shape["H"], **options)

    return Part(name, operation, operation.variants[0], part_case, buffers, releases_early=True)


def _takes(wanted: str, options: Params, params: Params) -> None:
    require(options["format"] == wanted, f"needs the format {wanted}")


ATTEND = Part(
    "attention",
    attention.OPERATION,
    attention.OPERATION.variants[0],
    lambda case: case,
    {name: name for name in ("qkv", "rope", "q_gain", "k_gain", *CACHE_OPERANDS)}
    | {"y": "heads", "values": "quantise_heads", "scales": "quantise_heads_scale"},
    attention.OPERATION.variants[0].parameters,
    releases_early=True,
)
FP8_CHAIN = Sequence.of(
    "fp8_chain",
    _quantiser("attention_norm", _qkv, "x", "attention_gain"),
    _fp8_gemm("qkv", _qkv, QKV, "attention_norm", y="qkv"),
    ATTEND,
    replace(
        _quantiser("quantise_heads", _output, "heads"),
        is_needed=lambda case: not attention.quantises(case),
    ),
    _fp8_gemm("output", _output, ("w_o",), "quantise_heads", residual="x", y="attended"),
    _quantiser("mlp_norm", _up, "attended", "mlp_gain"),
    _fp8_gemm("up", _up, ("w_gate_up",), "mlp_norm", y="inner"),
    _quantiser("quantise_inner", _down, "inner"),
    _fp8_gemm("down", _down, ("w_down",), "quantise_inner", residual="attended", y="y"),
    takes=partial(_takes, "fp8"),
)
W4_CHAIN = Sequence.of(
    "w4_chain",
    _norm("attention_norm", "x", "attention_gain"),
    _w4_gemm("qkv", _qkv, QKV, x="attention_norm", y="qkv"),
    ATTEND,
    _w4_gemm("output", _output, ("w_o",), x="heads", residual="x", y="attended"),
    _norm("mlp_norm", "attended", "mlp_gain"),
    _w4_gemm("up", _up, ("w_gate", "w_up"), x="mlp_norm", y="inner"),
    _w4_gemm("down", _down, ("w_down",), x="inner", residual="attended", y="y"),
    takes=partial(_takes, "w4"),
)
