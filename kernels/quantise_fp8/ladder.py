"""The variants. Each source file opens with its idea and its limit."""

from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.launch import Decision, Launch, Memset, Program, ceil_div, round_up
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.rows import derived
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.structs import Divisor, divisor
from . import in_a_chain, on_chip
from .problem import RUN, problem

CHUNK = 128  # kChunk
SMALL_BLOCK, MOST_THREADS, THREADS_PER_SM, HELD = 256, 512, 1024, 4
CLUSTERS = (1, 2, 4, 8)
# With more runs than this, two launches are faster than one cluster.
CLUSTER_RUNS = CLUSTERS[-1] * SMALL_BLOCK * HELD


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


def _cluster(groups: int, runs: int, asked: Value, card: Card) -> int:
    """The blocks of a team. Small blocks hide each other's waits, and few groups fill the card
    only if they are spread."""
    has_clusters = card.capability >= 90
    if asked != "auto":
        require(asked == 1 or has_clusters, "needs sm_90 or later for a cluster")
        return int(asked)
    if not has_clusters or runs <= MOST_THREADS or (groups == 1 and runs > CLUSTER_RUNS):
        return 1
    holding = next((n for n in CLUSTERS if runs <= n * SMALL_BLOCK * HELD), CLUSTERS[-1])
    return max(n for n in CLUSTERS if n == holding or n * groups <= card.multiprocessors)


def in_registers(case: Case, params: Params, card: Card) -> Program:
    p, threads = problem(case), params["block_size"]
    groups, runs = p.down * p.across, p.group_rows * ceil_div(p.group_columns, RUN)
    require(max(groups, runs) < 2**31, "needs its groups and their runs to count in 31 bits")
    kind = "ragged" if p.columns % RUN or p.pitch % RUN else "aligned"
    each = params["runs"]
    if each == "auto":  # A small matrix is spread thinly, so that its time is one wait for memory.
        each = min(HELD, ceil_div(groups * runs, card.multiprocessors * THREADS_PER_SM))
    team = ceil_div(runs, each)

    def sizes(team: int) -> Sizes:
        across = divisor(runs // p.group_rows), divisor(p.across)
        return Sizes(runs_across=across[0], groups_across=across[1], team=divisor(team))

    blocks = _cluster(groups, runs, params["cluster"], card)
    if groups == blocks == 1 and runs > HELD * MOST_THREADS:
        grid = (min(ceil_div(team, threads), card.multiprocessors * THREADS_PER_SM // threads),)
        largest = Buffer("of_blocks", grid, "u32", Role.SCRATCH)
        arguments = (p, sizes(threads), Pointer(largest.name))
        first = Launch(f"largest_of_{kind}", grid, (threads,), arguments, chainable=True)
        second = replace(first, kernel=f"narrow_all_{kind}", overlaps=card.capability >= 90)
        decision = Decision(f"two launches of {grid[0]} blocks")
        return Program((first, second), (largest,), decision=decision)
    if team <= 32 and blocks == 1:
        team = 1 << (team - 1).bit_length()
    else:
        is_small = blocks > 1 and runs <= blocks * SMALL_BLOCK * HELD
        most = SMALL_BLOCK if is_small else MOST_THREADS
        threads = min(most, round_up(ceil_div(team, blocks), 32))
        team = blocks * threads
    grid = (derived(p.down, lambda down: ceil_div(down * p.across * team, threads)),)
    kind = "thin" if kind == "aligned" and runs <= team else kind
    launch = Launch(f"by_group_{kind}", grid, (threads,), (p, sizes(team)), chainable=True)
    if blocks == 1:
        return Program((launch,), decision=Decision(f"teams of {team}"))
    require(groups * team < 2**31, "needs its clusters' threads to count in 31 bits")
    shared = 16 * (team // 32 + 1)  # A part for each warp, and the barrier.
    launch = replace(launch, kernel=f"by_cluster_{kind}", shared_bytes=shared, cluster=blocks)
    return Program((launch,), decision=Decision(f"teams of {team} in clusters of {blocks}"))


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
            "cluster": Parameter("auto", ("auto", *CLUSTERS)),
        },
        ({}, {"runs": [1, 2, 4], "block_size": [128, 512]}, {"cluster": CLUSTERS}),
        serves_ranges=True,
        takes=without_a_norm,
    ),
    Variant(
        "on_chip",
        "quantise_fp8/on_chip.cu",
        on_chip.program,
        on_chip.PARAMETERS,
        ({"in_flight": [4, 6], "cache_hint": ["none", "evict_first"]},),
        min_capability=90,
        takes=without_a_norm,
    ),
    in_a_chain.VARIANT,
)
