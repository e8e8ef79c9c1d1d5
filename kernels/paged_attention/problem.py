"""The operands, and the Python side of problem.cuh."""

import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

from ridgepoint.errors import UserError, require
from ridgepoint.spec.arguments import I64, Pointer, Struct
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import ceil_div

from ..gemm_pipeline.structs import Divisor, divisor

HEAD_SIZES = (64, 128, 256)
TILE_ROWS = 16  # kTileRows
SPARE_PAGES = 2  # Pages of the cache that belong to no sequence.
LARGE_SCORES = Trial("large scores")
# What is there long before a call, and so may be read while the previous kernel is running.
LASTING = ("k_cache", "v_cache", "page_table", "seq_lens")


@cache
def _ragged(sequences: int, mean: int) -> tuple[int, ...]:
    """The quantiles of a log-normal law, so that every draw has the same work."""
    shares = [math.exp(NormalDist().inv_cdf((i + 0.5) / sequences)) for i in range(sequences)]
    factor = mean * sequences / sum(shares)
    return tuple(max(1, round(factor * share)) for share in shares)


def timed_lengths(case: Case) -> tuple[int, ...]:
    """The lengths of the sequences that a race times, in rising order."""
    b, s = case.shape["B"], case.shape["S"]
    return _ragged(b, s) if case.options["lengths"] == "ragged" else (s,) * b


@dataclass(frozen=True)
class Sizes:
    sequences: int
    queries: int
    heads: int
    key_heads: int
    head_size: int
    page: int
    pages: int
    table_width: int
    cache_dtype: str

    @property
    def group(self) -> int:
        return self.heads // self.key_heads

    @property
    def rows(self) -> int:
        """The rows of q that share a key head."""
        return self.queries * self.group

    @property
    def head_tiles(self) -> int:
        return ceil_div(self.rows, TILE_ROWS)

    @property
    def form(self) -> str:
        """The end of a kernel's name: see FOR_EACH_FORM."""
        return f"{self.head_size}_{1 if self.rows <= 8 else 2}"

    @property
    def unit_tokens(self) -> int:
        """Unit::kTokens"""
        return 32 if self.cache_dtype == "e4m3" or self.head_size == 64 else 16

    @property
    def unit_bytes(self) -> int:
        return 2 * self.unit_tokens * self.head_size * ITEM_BYTES[self.cache_dtype]


def sizes(case: Case) -> Sizes:
    b, _, heads, key_heads, head_size = case.shape.values()
    page, dtype, given = (
        int(case.options["page"]),
        case.options["dtype"],
        case.options["cache_dtype"],
    )
    if heads % key_heads:
        raise UserError(f"paged_attention: Hq is {heads}, and should be a multiple of Hkv.")
    if given not in ("same", "e4m3", dtype):
        raise UserError(f"paged_attention: a cache_dtype of {given} does not go with {dtype}.")
    held = [ceil_div(length, page) for length in timed_lengths(case)]
    pages = int(case.options["pages"]) or sum(held) + SPARE_PAGES
    queries, cache_dtype = int(case.options["queries"]), str(given if given == "e4m3" else dtype)
    return Sizes(b, queries, heads, key_heads, head_size, page, pages, held[-1], cache_dtype)


def operands(case: Case) -> tuple[Buffer, ...]:
    """Where a caller's tokens or pages lie apart, that operand is a matrix with one in each row."""
    s, dtype = sizes(case), str(case.options["dtype"])
    is_fp8, rows = s.cache_dtype == "e4m3", (s.sequences, s.queries, s.heads, s.head_size)
    q = (s.sequences * s.queries, s.heads * s.head_size) if "q" in case.pitches else rows
    within = (s.page, s.key_heads) if case.options["layout"] == "nhd" else (s.key_heads, s.page)
    cache: tuple[int, ...] = (s.pages, *within, s.head_size)
    cache = (s.pages, math.prod(cache[1:])) if "k_cache" in case.pitches else cache
    values = Distribution(Law.NORMAL, 0, 32 if is_fp8 else 1)
    large = {LARGE_SCORES: Distribution(Law.NORMAL, 0, 16)}
    scales = Distribution(Law.UNIFORM, 1 / 48, 1 / 24)
    return (
        Buffer("q", q, dtype, Role.INPUT, Distribution(Law.NORMAL, 0, 1), large),
        *(Buffer(f"{name}_cache", cache, s.cache_dtype, Role.CACHE, values) for name in "kv"),
        Buffer("page_table", (s.sequences, s.table_width), "i32", Role.INPUT, is_settled=True),
        Buffer("seq_lens", (s.sequences,), "i32", Role.INPUT, is_settled=True),
        *(Buffer(f"{name}_scale", (1,), "fp32", Role.INPUT, scales) for name in "kv" if is_fp8),
        Buffer("y", rows, dtype, Role.OUTPUT),
    )


def softmax_scale(case: Case) -> float:
    return float(case.options["scale"]) or 1 / math.sqrt(case.shape["D"])


def require_head_size(case: Case) -> None:
    require(case.shape["D"] in HEAD_SIZES, "needs D to be 64, 128 or 256")


class Problem(Struct):
    q: Pointer
    k: Pointer
    v: Pointer
    page_table: Pointer
    lengths: Pointer
    k_scale: Pointer | None
    v_scale: Pointer | None
    y: Pointer | None
    page_stride: I64
    token_stride: int
    head_stride: int
    q_pitch: int
    sequences: int
    queries: int
    heads: int
    head_size: int
    pages: int
    table_width: int
    page: Divisor
    group: Divisor
    window: int
    scale: float


def problem(case: Case) -> Problem:
    s, is_nhd = sizes(case), case.options["layout"] == "nhd"
    most = s.table_width * s.page
    require(most < 2**30, "needs a sequence's tokens to count in 30 bits")
    return Problem(
        q=Pointer("q"),
        k=Pointer("k_cache"),
        v=Pointer("v_cache"),
        page_table=Pointer("page_table"),
        lengths=Pointer("seq_lens"),
        k_scale=Pointer("k_scale") if s.cache_dtype == "e4m3" else None,
        v_scale=Pointer("v_scale") if s.cache_dtype == "e4m3" else None,
        y=Pointer("y"),
        page_stride=case.pitch("k_cache", s.page * s.key_heads * s.head_size),
        token_stride=s.head_size * (s.key_heads if is_nhd else 1),
        head_stride=s.head_size * (1 if is_nhd else s.page),
        q_pitch=case.pitch("q", s.heads * s.head_size),
        sequences=s.sequences,
        queries=s.queries,
        heads=s.heads,
        head_size=s.head_size,
        pages=s.pages,
        table_width=s.table_width,
        page=divisor(s.page),
        group=divisor(s.group),
        window=min(int(case.options["window"]) or most, most),
        scale=softmax_scale(case),
    )
