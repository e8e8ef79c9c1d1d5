"""The MLP as a sequence of quantise_fp8 and gemm_fp8, with SwiGLU and the residual in the GEMMs'
epilogues. The activations have block scales whatever the weights have, since those are found
without a pass over a whole row.

Limit: memory bandwidth, as long as some kernel is loading weights at every moment.
"""

from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.sequence import Part, Sequence

from ..gemm_fp8.operation import OPERATION as GEMM
from ..gemm_fp8.tma_wgmma import VARIANT as TMA_WGMMA
from ..gemm_pipeline.candidates import CHOSEN
from ..gemm_pipeline.tuning import LAYOUTS, auto
from ..quantise_fp8.in_a_chain import VARIANT as IN_A_CHAIN
from ..quantise_fp8.operation import OPERATION as QUANTISE
from .problem import scaling_of, sizes

SHARED = ("weights", "cache_hint", "l2_promotion")
GEMM_PARAMETERS = {
    name: TMA_WGMMA.parameters[name]
    for name in (*CHOSEN, "stages", "in_flight", "head_start", "release_steps", "blocks")
}


def _quantiser_case(case: Case, k: str, **options: Value) -> Case:
    sizes, calibration = (case.shape["M"], case.shape[k]), case.options["calibration"]
    return QUANTISE.case(*sizes, scaling="block", calibration=calibration, **options)


def block_scaled_case(m: int, n: int, k: int, scaling: Value, **options: Value) -> Case:
    """Of a GEMM whose x has block scales, and whose weights have this scaling. A pitch of 0 makes a
    tensor's one scale serve for every block of the weights."""
    w_scaling = "same" if scaling in ("tensor", "block") else scaling
    found = GEMM.case(m, n, k, scaling="block", w_scaling=w_scaling, **options)
    return replace(found, pitches={"w_scale": 0} if scaling == "tensor" else {})


def _gemm_case(case: Case, weights: str, **options: Value) -> Case:
    m, h, i = sizes(case)
    n, k = (h, i) if weights == "down" else (i, h)
    return block_scaled_case(m, n, k, scaling_of(weights, case.options["scaling"]), **options)


def _is_uncalibrated(options: Params, params: Params) -> None:
    require(options["calibration"] == "none", "needs the calibration none")


NORM = Part(
    "norm",
    QUANTISE,
    IN_A_CHAIN,
    lambda case: _quantiser_case(case, "H", has_norm=True, epsilon=case.options["epsilon"]),
    {"wide": "x", "gain": "gain", "values": "normal", "scales": "normal_scale"}
    | {"input_scale": "gate_up_input_scale"},
    releases_early=True,
)
UP = Part(
    "up",
    GEMM,
    TMA_WGMMA,
    lambda case: _gemm_case(case, "gate_up", activation="swiglu"),
    {"x": "normal", "x_scale": "normal_scale", "w": "w_gate_up", "w_scale": "gate_up_scale"}
    | {"y": "wide"},
    GEMM_PARAMETERS,
    SHARED,
)
QUANTISER = Part(
    "quantiser",
    QUANTISE,
    IN_A_CHAIN,
    lambda case: _quantiser_case(case, "I"),
    {"wide": "wide", "values": "inner", "scales": "inner_scale", "input_scale": "down_input_scale"},
    releases_early=True,
)
DOWN = Part(
    "down",
    GEMM,
    TMA_WGMMA,
    lambda case: _gemm_case(case, "down", has_residual=case.options["has_residual"]),
    {"x": "inner", "x_scale": "inner_scale", "w": "w_down", "w_scale": "down_scale"}
    | {"residual": "x", "y": "y"},
    GEMM_PARAMETERS,
    SHARED,
)
CHAINED_UP = replace(UP, parameters=GEMM_PARAMETERS | {"prefetch_mb": Parameter(3, minimum=0)})
CHAINED_DOWN = replace(DOWN, parameters=GEMM_PARAMETERS | {"prefetch_mb": auto(minimum=0)})
QUANTISING_UP = replace(
    CHAINED_UP,
    case=lambda case: _gemm_case(
        case, "gate_up", activation="swiglu", out_dtype="e4m3", out_scaling="block"
    ),
    buffers={**UP.buffers, "y": "inner", "y_scale": "inner_scale"},
    releases_early=True,
)

SWEEP = (
    {"weights": LAYOUTS, "up_tile_n": ["auto", 112], "up_in_flight": ["auto", 3]},
    {"weights": LAYOUTS, "up_prefetch_mb": [0, 6], "down_prefetch_mb": [0, 3, 6]},
    {"weights": LAYOUTS, "down_tile_n": 112, "down_splits": 3},
    {"weights": LAYOUTS, "cache_hint": "none"},
)
SERIES = ("weights",)
VARIANTS = (
    Sequence.of("separate", NORM, UP, QUANTISER, DOWN, overlaps=False, series=SERIES),
    Sequence.of("chain", NORM, CHAINED_UP, QUANTISER, CHAINED_DOWN, sweep=SWEEP, series=SERIES),
    Sequence.of(
        "fused_chain",
        NORM,
        QUANTISING_UP,
        CHAINED_DOWN,
        sweep=SWEEP[:1],
        series=SERIES,
        takes=_is_uncalibrated,
    ),
)
