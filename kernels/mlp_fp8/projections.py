"""The launches of projections.cu: three steps from separate launches to an unbroken chain."""

from dataclasses import replace
from functools import partial

from ridgepoint.spec.arguments import NoMap, Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Program
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..gemm_fp8.tma_wgmma import Maps
from ..gemm_pipeline.candidates import CHOSEN
from ..gemm_pipeline.heuristic import ranked_tilings
from ..gemm_pipeline.instances import Family
from ..gemm_pipeline.late_x import ROOMY_ROWS
from ..gemm_pipeline.parameters import AFTER_A_QUANTISER, FOLLOWS, LAYOUTS, PACKING, parameters
from ..gemm_pipeline.pipeline import Pipeline, block_scale_bytes, first_that_fits
from ..gemm_pipeline.quantising_store import quantising
from ..gemm_pipeline.structs import Groups
from ..gemm_pipeline.tiling import STEP_BYTES, Gemm
from ..quantise_fp8 import in_a_chain
from ..quantise_fp8.in_a_chain import NO_PREFETCH, Prefetch
from .problem import Weights, operands, problem, quantised, sizes

GATE_UP, GATE_UP_FP8, DOWN = (
    Family(name, "promoting", tall_widths=(128,)) for name in ("gate_up", "gate_up_fp8", "down")
)
OF_THE_PIPELINE = {
    name: replace(parameter, default=AFTER_A_QUANTISER.get(name, parameter.default))
    for name, parameter in (parameters(DOWN, fewest_stages=1) | FOLLOWS).items()
}
DEFAULTS = {name: parameter.default for name, parameter in OF_THE_PIPELINE.items()}
SHARED = ("weights", "cache_hint", "l2_promotion")
EACH = (*CHOSEN, "stages", "in_flight", "head_start", "release_steps", "blocks", "follows")
PARAMETERS = {name: OF_THE_PIPELINE[name] for name in SHARED} | {
    f"{side}_{name}": OF_THE_PIPELINE[name] for side in ("up", "down") for name in EACH
}
OF_A_CHAIN = in_a_chain.EARLY_GAIN | {
    "up_prefetch_mb": Parameter(3, minimum=0),
    "down_prefetch_mb": Parameter("auto", ("auto",), minimum=0),
}
LATE_START_MB = 6  # For a GEMM whose quantiser has had to wait for room. For others it costs time.


class Projection(Struct):
    w: Weights
    y: Pointer
    m: int
    n: int
    groups: Groups = Groups()
    residual: Pointer | None = None


def _side(family: Family) -> str:
    return "down" if family is DOWN else "up"


def _params_of(family: Family, params: Params) -> Params:
    own = {name: params[f"{_side(family)}_{name}"] for name in EACH}
    return DEFAULTS | {name: params[name] for name in SHARED} | own


def instances(first: Family, params: Params) -> list[str]:
    return [
        f"namespace {family.name} {{\n{definition}\n}}"
        for family in (first, DOWN)
        for definition in family.definitions(_params_of(family, params))
    ]


def _prefetch(pipeline: Pipeline, w: Buffer, nbytes: int) -> Prefetch:
    """Stages from all over the first wave's weights, and at most one in four."""
    tiling, read = pipeline.tiling, (*pipeline.packed, w)[0]
    if not nbytes or tiling.grid[0] > 1:
        return NO_PREFETCH
    size, tiles = tiling.tile_n * STEP_BYTES, min(tiling.tiles, tiling.wave) * tiling.share_n
    stages = min(tiles * tiling.steps, read.nbytes // size)
    apart, is_packed = max(4, stages * size // nbytes), bool(pipeline.packed)
    return Prefetch(
        weights=Pointer(read.name),
        apart=apart,
        steps=tiling.steps,
        step_stride=pipeline.packed_tiles if is_packed else 1,
        tile_stride=1 if is_packed else tiling.steps,
        pieces=stages // apart,
        bytes=size,
        evict_first=pipeline.evicts_first,
    )


def _gemm(
    family: Family, x: str, w: Buffer, arguments: Projection, given: Params, card: Card
) -> tuple[Program, Prefetch]:
    """The GEMM, and what the quantiser before it prefetches."""
    params = _params_of(family, given)
    gemm = Gemm(
        arguments.m, arguments.n, w.shape[1], w.dtype, family.loop, family.tall_tiles(params)
    )
    found = first_that_fits(ranked_tilings(gemm, params, card), params, card, block_scale_bytes)
    pipeline = replace(found, prefix=f"{family.name}_")
    x_map = pipeline.x_map(x)
    maps = Maps(
        w=x_map if pipeline.packed else pipeline.weights_map(w.name),  # It is prefetched.
        x=x_map,
        x_scale=TensorMap(f"{x}_scale", (1, pipeline.tiling.tile_m), 0),
        y=NoMap(),
    )
    program = replace(pipeline.program(family, arguments, maps), prepare=pipeline.packing(w))
    megabytes = given.get(f"{_side(family)}_prefetch_mb", 0)
    if megabytes == "auto":
        megabytes = LATE_START_MB if pipeline.tiling.tile_m > ROOMY_ROWS else 0
    return program, _prefetch(pipeline, w, megabytes * 10**6)


def program(first: Family, is_a_chain: bool, case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(16, "H", "I")
    (m, h, i), p, given = sizes(case), problem(case), {o.name: o for o in operands(case)}
    scratch = [*quantised("normal", m, h), *quantised("inner", m, i)]
    arguments = Projection(w=p.gate_up, y=Pointer("inner"), m=m, n=2 * i)
    if first is GATE_UP_FP8:
        groups, workspace = quantising(m, i, "inner_scale")
        arguments = replace(arguments, groups=groups)
        scratch += workspace
    else:
        scratch.append(wide := Buffer("wide", (m, i), "bf16", Role.SCRATCH))
        arguments = replace(arguments, y=Pointer(wide.name))
    up, of_up = _gemm(first, "normal", given["w_gate_up"], arguments, params, card)
    arguments = Projection(w=p.down, y=p.y, m=m, n=h, residual=p.x)
    down, of_down = _gemm(DOWN, "inner", given["w_down"], arguments, params, card)

    early_gain = bool(params.get("early_gain"))
    norm = in_a_chain.launch(given["x"], "normal", "normal_scale", p.epsilon, of_up, early_gain)
    is_fused = first is GATE_UP_FP8
    between = [] if is_fused else [in_a_chain.launch(wide, "inner", "inner_scale", None, of_down)]
    later = [step for step in (*up.steps, *between, *down.steps) if isinstance(step, Launch)]
    if is_a_chain:
        steps = (norm, *(replace(step, overlaps=True) for step in later))
    else:
        steps = tuple(replace(step, chainable=False) for step in (norm, *later))
    sides = {"up": up.decision, "down": down.decision}
    decision = Decision(
        "; ".join(f"{side}: {its.label}" for side, its in sides.items()),
        {f"{side}_{n}": value for side, its in sides.items() for n, value in its.params.items()},
        splits_k=up.decision.splits_k or down.decision.splits_k,
    )
    early = ["w_gate_up", "w_down", *(["gain"] if early_gain else [])]
    return Program(
        steps,
        (*scratch, *up.buffers, *down.buffers),
        up.prepare + down.prepare,
        decision=decision,
        read_early=frozenset(early if is_a_chain else []),
    )


SWEEP = (
    {"weights": LAYOUTS, "up_tile_n": ["auto", 112], "up_in_flight": ["auto", 3]},
    {"weights": LAYOUTS, "up_prefetch_mb": [0, 6], "down_prefetch_mb": [0, 3, 6]},
    {"weights": LAYOUTS, "down_tile_n": 112, "down_splits": 3},
    {"weights": LAYOUTS, "cache_hint": "none"},
)


def _variant(name: str, first: Family, is_a_chain: bool, sweep: tuple[Params, ...]) -> Variant:
    return Variant(
        name,
        "mlp_fp8/projections.cu",
        partial(program, first, is_a_chain),
        PARAMETERS | (OF_A_CHAIN if is_a_chain else {}),
        sweep,
        series=("weights",),
        packing=PACKING if is_a_chain else {},
        waiting=in_a_chain.WAITING if is_a_chain else {},
        instances=partial(instances, first),
        only_arch="sm_90a",
    )


VARIANTS = (
    _variant("separate", GATE_UP, is_a_chain=False, sweep=({},)),
    _variant("chain", GATE_UP, is_a_chain=True, sweep=SWEEP),
    _variant("fused_chain", GATE_UP_FP8, is_a_chain=True, sweep=SWEEP[:1]),
)
