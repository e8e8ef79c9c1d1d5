"""The variants that run on any card. Each source file opens with its idea and its limit."""

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Argument, Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from .problem import problem, sizes

TILE = 16  # kTile in separate.cu.
TILE_ROWS = (1, 2, 4, 16)  # The kernels in fused_fma.cu.
MOST_WARPS, RUN = 16, 32


def naive(case: Case, params: Params, card: Card) -> Program:
    m, n, _, _ = sizes(case)
    block = (params["block_n"], params["block_m"])
    return Program(
        (Launch("naive", (ceil_div(n, block[0]), ceil_div(m, block[1])), block, (problem(case),)),)
    )


def separate(case: Case, params: Params, card: Card) -> Program:
    m, n, _, r = sizes(case)

    def launch(kernel: str, width: int, *arguments: Argument) -> Launch:
        return Launch(
            kernel,
            (ceil_div(width, TILE), ceil_div(m, TILE)),
            (TILE, TILE),
            (problem(case), *arguments),
        )

    steps = (
        launch("x_times", n, problem(case).w, Pointer("xw")),
        launch("x_times", r, problem(case).a, Pointer("xa")),
        launch("add_update", n, Pointer("xw"), Pointer("xa")),
    )
    return Program(
        steps,
        (Buffer("xw", (m, n), "fp32", Role.SCRATCH), Buffer("xa", (m, r), "fp32", Role.SCRATCH)),
    )


def fused_fma(case: Case, params: Params, card: Card) -> Program:
    m, n, k, r = sizes(case)
    groups, rows = 1 + ceil_div(r, 32), params["tile_m"]
    require(groups <= MOST_WARPS, f"needs R to be at most {32 * (MOST_WARPS - 1)}")
    if rows == "auto":  # As many blocks as start at once.
        at_once = (
            x
            for x in TILE_ROWS
            if x >= m or ceil_div(m, x) * ceil_div(n, 32) <= card.multiprocessors
        )
        rows = next(at_once, TILE_ROWS[-1])
    shares = min(ceil_div(k, RUN), MOST_WARPS // groups)
    launch = Launch(
        f"fused_fma_{rows}",
        (ceil_div(m, rows) * ceil_div(n, 32),),
        (32, groups, shares),
        (problem(case),),
        4 * 32 * (groups * shares * rows + 32 * (groups - 1)),
        chainable=True,
    )
    return Program((launch,), decision=Decision(f"tile {rows}x32, k in {shares} shares"))


VARIANTS = (
    Variant(
        "naive",
        "lora/naive.cu",
        naive,
        {"block_m": Parameter(16, minimum=1), "block_n": Parameter(16, minimum=1)},
        ({}, {"block_m": [1, 4, 32], "block_n": 32}),
        teaches=True,
    ),
    Variant("separate", "lora/separate.cu", separate, teaches=True),
    Variant(
        "fused_fma",
        "lora/fused_fma.cu",
        fused_fma,
        {"tile_m": Parameter("auto", ("auto", *TILE_ROWS))},
        ({"tile_m": ["auto", *TILE_ROWS]},),
    ),
)
