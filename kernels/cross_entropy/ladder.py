"""Our variants, from the naive one up. Each source file opens with its idea and its limit."""

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Argument
from ridgepoint.spec.buffers import ITEM_BYTES
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Program, ceil_div, round_up
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from .problem import problem, tokens

FEWEST_THREADS = 96  # A thread for each logit at a row's unaligned ends.
CLUSTERS = (1, 2, 4, 8)
SLICE_BYTES = 64 << 10  # Three such slices fit on a multiprocessor of an H100.
RESERVED_BYTES = 1024  # The shared memory that the driver reserves for each block.


def _pieces(case: Case) -> int:
    """The most 16-byte vectors that a row can have."""
    return case.shape["V"] * ITEM_BYTES[str(case.options["dtype"])] // 16


def _threads(params: Params, pieces: int, fewest: int = FEWEST_THREADS) -> int:
    """The block size. `auto` gives each thread about eight vectors."""
    threads: int = params["block_size"]
    if params["block_size"] == "auto":
        return min(512, round_up(max(1, pieces // 8), 128))
    require(
        threads % 32 == 0 and threads >= fewest,
        f"needs block_size to be a multiple of 32, from {fewest} up",
    )
    return threads


def three_passes(case: Case, params: Params, card: Card) -> Program:
    threads = _threads(params, _pieces(case), fewest=32)
    return Program((Launch("three_passes", (tokens(case),), (threads,), (problem(case),)),))


def _streamed(kernel: str, case: Case, threads: int, kept: int, *arguments: Argument) -> Program:
    shared_bytes = 16 * (threads // 32 + kept)
    launch = Launch(
        kernel,
        (tokens(case),),
        (threads,),
        (problem(case), *arguments),
        shared_bytes,
        chainable=True,
    )
    return Program(
        (launch,), decision=Decision(f"{threads} threads, {16 * kept} bytes of each row kept")
    )


def two_passes(case: Case, params: Params, card: Card) -> Program:
    return _streamed("two_passes", case, _threads(params, _pieces(case)), 0)


def row_in_shared(case: Case, params: Params, card: Card) -> Program:
    threads = _threads(params, _pieces(case))
    whole = card.shared_bytes_per_block + RESERVED_BYTES
    room = whole // params["blocks_per_sm"] - RESERVED_BYTES
    kept = min(_pieces(case), max(0, room // 16 - threads // 32) // 8 * 8)
    return _streamed("row_in_shared", case, threads, kept, kept)


def row_in_cluster(case: Case, params: Params, card: Card) -> Program:
    blocks = params["cluster"]
    if blocks == "auto":
        blocks = next((n for n in CLUSTERS if 16 * _pieces(case) <= n * SLICE_BYTES), CLUSTERS[-1])
    length = round_up(ceil_div(_pieces(case), blocks), 8)
    threads = _threads(params, length)
    launch = Launch(
        "row_in_cluster",
        (tokens(case) * blocks,),
        (threads,),
        (problem(case), blocks.bit_length() - 1, length, params["cache_hint"] == "evict_first"),
        16 * (length + blocks * threads // 32 + 1),
        chainable=True,
        cluster=blocks,
    )
    return Program((launch,), decision=Decision(f"cluster of {blocks}, {threads} threads"))


BLOCK_SIZE = {"block_size": Parameter("auto", ("auto",), minimum=1)}

VARIANTS = (
    Variant(
        "three_passes",
        "cross_entropy/three_passes.cu",
        three_passes,
        BLOCK_SIZE,
        ({"block_size": [256, 1024]},),
        teaches=True,
    ),
    Variant(
        "two_passes",
        "cross_entropy/two_passes.cu",
        two_passes,
        BLOCK_SIZE,
        ({"block_size": [512, 1024]},),
    ),
    Variant(
        "row_in_shared",
        "cross_entropy/row_in_shared.cu",
        row_in_shared,
        BLOCK_SIZE | {"blocks_per_sm": Parameter(2, minimum=1)},
        ({"block_size": [512, 1024], "blocks_per_sm": [1, 2]},),
    ),
    Variant(
        "row_in_cluster",
        "cross_entropy/row_in_cluster.cu",
        row_in_cluster,
        BLOCK_SIZE
        | {
            "cluster": Parameter("auto", ("auto", *CLUSTERS)),
            "cache_hint": Parameter("none", ("none", "evict_first")),
        },
        (
            {"cache_hint": ["none", "evict_first"]},
            {"cluster": CLUSTERS, "block_size": [128, 256, 512]},
        ),
        min_capability=90,
    ),
)
