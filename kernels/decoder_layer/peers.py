"""The libraries to beat, put together as a serving engine does it. Q, K and V are one matrix, and
so are gate and up. One launch of glue stands between two of the libraries', and attention is
cuDNN's.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Matmul, Program, Step, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..common.libraries import WORKSPACE
from ..common.pytorch import TORCH, torch_step
from ..common.scales import SCALE_BLOCK
from ..gemm_fp8.peers import ACCUMULATION, DEEPGEMM
from ..gemm_w4.peers import HUMMING, humming_step
from ..mlp_fp8.peers import calibrated_swiglu, deepgemm_step, ones_of
from ..mlp_fp8.problem import quantised
from ..paged_attention.peers import CUDNN, cudnn_step, takes_16_bits
from .problem import QKV, attention_case, is_fp8, scaling_of, sizes

HEADS_SCALE = 1 / 16  # A calibrated scale for attention's results.
GEMMS = {  # The weights of each, with its x and its y.
    "w_qkv": ("normal", "qkv"),
    "w_o": ("narrow_heads", "attended"),
    "w_gate_up": ("normal", "both"),
    "w_down": ("inner", "y"),
}


def _glue(operation: str) -> Any:
    """Planning must not import Triton."""
    return import_module(f"..{operation}.glue", __package__)


def _norm(case: Case, x: str, gain: str, addend: str | None, weight_scale: str | None) -> Step:
    def call(x: Any, gain: Any, addend: Any, values: Any, scales: Any, factor: Any) -> None:
        to = _glue("mlp_fp8").Quantised(values, scales, weight_scale=factor)
        _glue("mlp_fp8").norm(x, gain, float(case.options["epsilon"]), to, addend)

    return torch_step("norm", call, x, gain, addend, "normal", "normal_scale", weight_scale)


def _activate(source: str, name: str, weight_scale: str | None, fixed_scale: float = 1.0) -> Step:
    def call(source: Any, values: Any, scales: Any, factor: Any) -> None:
        to = _glue("mlp_fp8").Quantised(values, scales, fixed_scale, factor)
        _glue("mlp_fp8").activate(source, to, gated=name == "inner")

    label = "SwiGLU" if name == "inner" else "quantise"
    return torch_step(label, call, source, name, f"{name}_scale", weight_scale)


def _attention(case: Case) -> tuple[Step, Step]:
    def rotate(*tensors: Any) -> None:
        _glue("decoder_layer").rotate(float(case.options["epsilon"]), *tensors)

    gains = (f"{name}_gain" if case.options["head_norm"] else None for name in "qk")
    scales = (f"{name}_scale" if is_fp8(case.options) else None for name in QKV)
    names = ("qkv", "q", "k_cache", "v_cache", "page_table", "seq_lens", "rope", *gains, *scales)
    return torch_step("rotate", rotate, *names), cudnn_step(attention_case(case), "heads")


def _add_the_residual() -> Step:
    def call(y: Any, attended: Any) -> None:
        _glue("mlp_fp8").finish(y, y, x=attended)

    return torch_step("add", call, "y", "attended")


def _scratch(case: Case, dtype: str, has_blocks: bool) -> Iterator[Buffer]:
    """`dtype` is that of the GEMMs' x."""
    s = sizes(case)
    wide = {"qkv": s.qkv_width, "q": s.q_width, "heads": s.q_width, "attended": s.hidden}
    for name, width in (wide | {"both": 2 * s.intermediate}).items():
        yield Buffer(name, (s.rows, width), "bf16", Role.SCRATCH)
    for name, width in {
        "normal": s.hidden,
        "narrow_heads": s.q_width,
        "inner": s.intermediate,
    }.items():
        values, scales = quantised(name, s.rows, width)
        yield from (
            replace(values, dtype=dtype),
            scales if has_blocks else replace(scales, shape=(1,)),
        )


def _joined_qkv(case: Case) -> tuple[Buffer, list[Launch]]:
    s, start, copies = sizes(case), 0, []
    for name in QKV:
        count = s.projections[name][0] * s.hidden // 16
        arguments = (Pointer(name), Int64(count), Pointer("w_qkv"), Int64(start))
        copies.append(Launch("copy_to", (ceil_div(count, 256),), (256,), arguments))
        start += count
    return Buffer("w_qkv", (s.qkv_width, s.hidden), "e4m3", Role.CONSTANT), copies


def cublaslt(case: Case, params: Params, card: Card) -> Program:
    """The activations' scales are fixed beforehand, which makes the cheapest glue."""
    case.require_multiple(16, "H", "I")
    (w_qkv, copies), (one, fill) = _joined_qkv(case), ones_of("w_qkv_scale", 1)

    def times(w: str, addend: str | None = None) -> Step:
        (x, y), is_fast = GEMMS[w], params["accumulation"] == "fast"
        scales = (f"{x}_scale", f"{w}_scale")
        return Matmul(x, w, y, WORKSPACE.name, *scales, fast_accumulation=is_fast, addend=addend)

    steps = (
        _norm(case, "x", "attention_gain", None, None),
        times("w_qkv"),
        *_attention(case),
        _activate("heads", "narrow_heads", None, HEADS_SCALE),
        times("w_o", "x"),
        _norm(case, "attended", "mlp_gain", None, None),
        times("w_gate_up"),
        calibrated_swiglu("mlp_gain", "w_gate_up", "w_gate_up_scale"),
        times("w_down", "attended"),
    )
    return Program(steps, (WORKSPACE, w_qkv, one, *_scratch(case, "e4m3", False)), (*copies, fill))


def deepgemm(case: Case, params: Params, card: Card) -> Program:
    """It takes only block scales. It gets ones, and the glue applies the weights' scales."""
    s, (w_qkv, copies) = sizes(case), _joined_qkv(case)
    shapes = {"w_qkv": w_qkv.shape, "w_gate_up": (2 * s.intermediate, s.hidden)}
    shapes |= {name: s.projections[name] for name in ("w_o", "w_down")}
    require(
        not any(n % SCALE_BLOCK for each in shapes.values() for n in each),
        "needs widths that are multiples of 128",
    )
    ones = [
        ones_of(f"{w}_ones", n // SCALE_BLOCK, k // SCALE_BLOCK) for w, (n, k) in shapes.items()
    ]

    def times(w: str) -> Step:
        return deepgemm_step(GEMMS[w][0], w, f"{w}_ones", GEMMS[w][1])

    steps = (
        _norm(case, "x", "attention_gain", None, None),
        times("w_qkv"),
        *_attention(case),
        _activate("heads", "narrow_heads", "w_o_scale"),
        times("w_o"),
        _norm(case, "attended", "mlp_gain", "x", "w_gate_up_scale"),
        times("w_gate_up"),
        _activate("both", "inner", "w_down_scale"),
        times("w_down"),
        _add_the_residual(),
    )
    buffers = (w_qkv, *(buffer for buffer, _ in ones), *_scratch(case, "e4m3", True))
    return Program(steps, buffers, (*copies, *(fill for _, fill in ones)))


def humming(case: Case, params: Params, card: Card) -> Program:
    widths = (sizes(case).qkv_width, *(k for _, k in sizes(case).projections.values()))
    require(not any(width % 128 for width in widths), "needs widths that are multiples of 128")

    def times(x: str, y: str, *weights: str) -> Step:
        endings = {"w": "", "scales": "_scale"}
        endings |= {"zeros": "_zeros"} if case.options["zero_points"] else {}
        endings |= {"bias": "_bias"} if case.options["has_bias"] and y == "qkv" else {}
        matrices = {kind: [w + ending for w in weights] for kind, ending in endings.items()}
        return humming_step(int(case.options["group"]), x, y, matrices, y == "both", overlaps=True)

    steps = (
        _norm(case, "x", "attention_gain", None, None),
        times("normal", "qkv", *QKV),
        *_attention(case),
        times("heads", "attended", "w_o"),
        _norm(case, "attended", "mlp_gain", "x", None),
        times("normal", "both", "w_gate", "w_up"),
        _activate("both", "inner", None),
        times("inner", "y", "w_down"),
        _add_the_residual(),
    )
    return Program(steps, tuple(_scratch(case, "bf16", False)), accuracy="rounded_parts")


def _takes(wanted: str, options: Params, params: Params) -> None:
    require(options["format"] == wanted, f"needs the format {wanted}")
    takes_16_bits(options, params)
    require(
        (options["dtype"], options["layout"]) == ("bf16", "nhd"), "is set up for bf16 and nhd only"
    )
    if wanted == "fp8":
        scalings = {scaling_of(weights, options) for weights in ("w_o", "w_down")}
        is_plain = scalings == {"tensor"} and not options["has_bias"]
        require(is_plain, "is set up for tensor scales and no bias only")
    require(not options["fp16_scales"], "is set up for scales of x's type only")
    require(bool(CUDNN.version), f"is not installed: {CUDNN.install}")


_peer: Callable[..., Variant] = partial(Variant, kind="peer", only_arch="sm_90a")
PEERS = (
    _peer(
        "cublaslt",
        "decoder_layer/peers.cu",
        cublaslt,
        {"accumulation": Parameter("fp32", ACCUMULATION)},
        ({"accumulation": ACCUMULATION},),
        takes=partial(_takes, "fp8"),
        package=TORCH,
    ),
    _peer(
        "deepgemm",
        "decoder_layer/peers.cu",
        deepgemm,
        takes=partial(_takes, "fp8"),
        package=DEEPGEMM,
    ),
    _peer("humming", None, humming, takes=partial(_takes, "w4"), package=HUMMING.package),
)
