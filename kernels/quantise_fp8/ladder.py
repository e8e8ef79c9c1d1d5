"""The variants. Each source file opens with its idea and its limit."""

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Memset, Program, ceil_div, round_up
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.structs import Divisor, divisor
from . import in_a_chain
from .problem import is_transposed, problem

CHUNK, RUN = 128, 8  # kChunk, and the elements of a Run.
MOST_THREADS, THREADS_PER_SM = 512, 1024


class Sizes(Struct):
    runs_across: Divisor
    groups_across: Divisor
    team: Divisor


def three_launches(case: Case, params: Params, card: Card) -> Program:
    p = problem(case)
    grid = (ceil_div(p.rows * ceil_div(p.columns, CHUNK), 8),)
    steps = (
        Memset("scales"),
        Launch("find_largest", grid, (256,), (p,)),
        Launch("to_scales", (ceil_div(p.down * p.across, 256),), (256,), (p,)),
        Launch("narrow", grid, (256,), (p,)),
    )
    return Program(steps)


def in_registers(case: Case, params: Params, card: Card) -> Program:
    p, threads = problem(case), params["block_size"]
    groups, runs = p.down * p.across, p.group_rows * ceil_div(p.group_columns, RUN)
    require(max(groups, runs) < 2**31, "needs its groups and their runs to count in 31 bits")
    kind = "ragged" if p.columns % RUN or p.pitch % RUN else "aligned"
    each = params["runs"]
    if each == "auto":  # A small matrix is spread thinly, so that its time is one wait for memory.
        each = min(4, ceil_div(groups * runs, card.multiprocessors * THREADS_PER_SM))
    team = ceil_div(runs, each)

    def sizes(team: int) -> Sizes:
        across = divisor(runs // p.group_rows), divisor(p.across)
        return Sizes(runs_across=across[0], groups_across=across[1], team=divisor(team))

    if groups == 1 and runs > 4 * MOST_THREADS:
        grid = (min(ceil_div(team, threads), card.multiprocessors * THREADS_PER_SM // threads),)
        largest = Buffer("of_blocks", grid, "u32", Role.SCRATCH)
        arguments = (p, sizes(threads), Pointer(largest.name))
        steps = (
            Launch(f"{name}_{kind}", grid, (threads,), arguments, chainable=True)
            for name in ("largest_of", "narrow_all")
        )
        return Program(
            tuple(steps), (largest,), decision=Decision(f"two launches of {grid[0]} blocks")
        )
    if team <= 32:
        team = 1 << (team - 1).bit_length()
    else:
        team = threads = min(MOST_THREADS, round_up(team, 32))
    grid = (ceil_div(groups, threads // team),)
    launch = Launch(f"by_group_{kind}", grid, (threads,), (p, sizes(team)), chainable=True)
    return Program((launch,), decision=Decision(f"teams of {team}"))


def between_gemms(case: Case, params: Params, card: Card) -> Program:
    require(is_transposed(case), "needs block scaling of x")
    require(case.options["out_dtype"] == "e4m3", "needs the out_dtype e4m3")
    case.require_multiple(4, "K")
    case.require_pitches(4, "wide")
    shape, pitch = tuple(case.shape.values()), case.pitches.get("wide", 0)
    wide = Buffer("wide", shape, str(case.options["dtype"]), Role.INPUT, pitch=pitch)
    epsilon = float(case.options["epsilon"]) if case.options["has_norm"] else None
    return Program((in_a_chain.launch(wide, "values", "scales", epsilon),), read_early=frozenset())


def without_a_norm(options: Params, params: Params) -> None:
    require(not options["has_norm"], "needs has_norm to be false")


VARIANTS = (
    Variant(
        "three_launches",
        "quantise_fp8/three_launches.cu",
        three_launches,
        teaches=True,
        takes=without_a_norm,
    ),
    Variant(
        "in_registers",
        "quantise_fp8/in_registers.cu",
        in_registers,
        {
            "runs": Parameter("auto", ("auto", 1, 2, 4)),
            "block_size": Parameter(256, (64, 128, 256, 512)),
        },
        ({}, {"runs": [1, 2, 4], "block_size": [128, 512]}),
        takes=without_a_norm,
    ),
    Variant("in_a_chain", "quantise_fp8/in_a_chain.cu", between_gemms),
)
