"""The steps up to the tuned kernel. Each source file opens with its idea and its limit."""

from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..common import epilogue, stack
from .problem import finds_scales, problem, sizes


def takes(options: Params, params: Params) -> None:
    """Each of these stores one element at a time."""
    epilogue.require_ungated(options)
    require(not finds_scales(options), "needs the out_scaling given")


def whole_warps(params: Params) -> int:
    block_size: int = params["block_size"]
    require(block_size % 32 == 0, "needs block_size to be a multiple of 32")
    return block_size // 32


def naive(case: Case, params: Params, card: Card) -> Program:
    m, n, _ = sizes(case)
    threads = params["block_size"]
    return Program((Launch("naive", (ceil_div(m * n, threads),), (threads,), (problem(case),)),))


def warp_per_row(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(16, "K")
    case.require_pitches(16, "x", "w")
    grid = (ceil_div(case.shape["N"], whole_warps(params)),)
    return Program((Launch("warp_per_row", grid, (params["block_size"],), (problem(case),)),))


def shared_tiles(case: Case, params: Params, card: Card) -> Program:
    stack.require_one_matrix(case.options)
    case.require_multiple(4, "K")
    case.require_pitches(4, "x", "w")
    m, n, _ = sizes(case)
    grid = (ceil_div(n, 64), ceil_div(m, 16))
    return Program((Launch("shared_tiles", grid, (128,), (problem(case),)),))


def mma_sync(case: Case, params: Params, card: Card) -> Program:
    stack.require_one_matrix(case.options)
    case.require_multiple(16, "K")
    case.require_pitches(16, "x", "w")
    m, n, _ = sizes(case)
    require(params["block_size"] <= 512, "has registers for at most 512 threads a block")
    grid = (ceil_div(m, 16), ceil_div(n, 32))
    shares = whole_warps(params) * 16 * 32 * 4
    return Program((Launch("mma_sync", grid, (params["block_size"],), (problem(case),), shares),))


BLOCK_SIZE = {"block_size": Parameter(256, minimum=1)}

_STEPS = (
    Variant(
        "naive",
        "gemm_fp8/naive.cu",
        naive,
        BLOCK_SIZE,
        ({"block_size": [32, 64, 128, 256, 512, 1024]},),
    ),
    Variant(
        "warp_per_row",
        "gemm_fp8/warp_per_row.cu",
        warp_per_row,
        BLOCK_SIZE,
        ({"block_size": [128, 256, 512]},),
    ),
    Variant(
        "shared_tiles",
        "gemm_fp8/shared_tiles.cu",
        shared_tiles,
        {"tile_k": Parameter(64, (16, 32, 64, 128), compile_time=True)},
        ({"tile_k": [32, 64]},),
    ),
    Variant(
        "mma_sync",
        "gemm_fp8/mma_sync.cu",
        mma_sync,
        BLOCK_SIZE,
        ({"block_size": [128, 256, 512]},),
        min_capability=89,
    ),
)
VARIANTS = tuple(replace(variant, teaches=True, takes=takes) for variant in _STEPS)
