"""y = softmax(scale q kᵀ) v: a few new tokens of each sequence, with grouped query heads, against a
paged cache."""

from ridgepoint.api import Operation
from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.tuning import auto
from . import peers, reference, single_launch, trials
from .problem import TILE_ROWS, operands, problem, require_head_size, sizes, timed_lengths

# split_tokens aims at so many warps on a multiprocessor, and gives a split at least so many units.
WARPS_PER_SM, FEWEST_UNITS = 8, 4


def _tokens_seen(case: Case, queries: int) -> int:
    """How many tokens the last `queries` queries attend to together, summed over the sequences."""
    window = int(case.options["window"])
    return sum(min(n, window + queries - 1) if window else n for n in timed_lengths(case))


def bytes_read(case: Case) -> dict[str, int]:
    s = sizes(case)
    cached = _tokens_seen(case, s.queries) * s.key_heads * s.head_size * ITEM_BYTES[s.cache_dtype]
    held = sum(ceil_div(length, s.page) for length in timed_lengths(case))
    return {"k_cache": cached, "v_cache": cached, "page_table": 4 * held}


def flops(case: Case) -> int:
    s = sizes(case)
    return 4 * _tokens_seen(case, 1) * s.queries * s.heads * s.head_size


def naive(case: Case, params: Params, card: Card) -> Program:
    s = sizes(case)
    require(
        s.head_size % 32 == 0 and s.head_size <= 256, "needs D to be a multiple of 32, up to 256"
    )
    rows = s.sequences * s.queries * s.heads
    return Program((Launch("naive", (rows,), (32,), (problem(case),)),))


def split_tokens(case: Case, params: Params, card: Card) -> Program:
    require_head_size(case)
    s, p, splits = sizes(case), problem(case), params["splits"]
    case.require_pitches(2, "q")
    case.require_pitches(16 // ITEM_BYTES[s.cache_dtype], "k_cache")
    tiles = s.sequences * s.key_heads * s.head_tiles
    if splits == "auto":
        filling = ceil_div(WARPS_PER_SM * card.multiprocessors, tiles)
        splits = min(filling, ceil_div(p.window, FEWEST_UNITS * s.unit_tokens))
    records = Buffer("records", (tiles * splits * TILE_ROWS, s.head_size + 4), "fp32", Role.SCRATCH)
    require(records.count < 2**33, "needs fewer splits")
    arguments = (p, Pointer(records.name))
    steps = (
        Launch(f"split_{s.form}", (tiles, splits), (32,), arguments, 2 * s.unit_bytes),
        Launch(f"merge_{s.form}", (tiles,), (128,), (*arguments, splits)),
    )
    return Program(steps, (records,), decision=Decision(f"{splits} splits", {"splits": splits}))


OPERATION = Operation(
    dimensions=["B", "S", "Hq", "Hkv", "D"],
    options={
        "dtype": Parameter("bf16", ("bf16", "fp16"), compile_time=True),
        "cache_dtype": Parameter(
            "same", ("same", "bf16", "fp16", "e4m3"), macro="RIDGEPOINT_CACHE_DTYPE"
        ),
        "page": Parameter(64, tuple(range(16, 257, 16))),
        "layout": Parameter("nhd", ("nhd", "hnd")),
        "lengths": Parameter("equal", ("equal", "ragged")),
        "queries": Parameter(1, tuple(range(1, 9))),
        "window": Parameter(0, minimum=0),
        "scale": Parameter(0.0, real=True, within=(0, 1e30)),
        "pages": Parameter(0, minimum=0),
    },
    operands=operands,
    inputs=trials.INPUTS,
    flops=flops,
    bytes_read=bytes_read,
    roof="fp16",
    tokens="B * queries",
    reference=reference.reference,
    device_reference=DeviceReference("paged_attention/reference.cu", reference.reference_launch),
    tolerance=reference.tolerance,
    edge_shapes=[
        (1, 1, 1, 1, 64),
        (5, 37, 6, 2, 128),  # Nothing is aligned, and some sequences are empty.
        (2, 273, 16, 1, 64),  # More steps than a warp has stages.
        (1, 65, 2, 2, 256),
        (131, 3, 1, 1, 64),  # More sequences than a warp loads the lengths of at once.
        (1, 32768, 4, 1, 128),  # For the one key that matters. Only a card takes it.
    ],
    variants=(
        Variant("naive", "paged_attention/naive.cu", naive, teaches=True),
        Variant(
            "split_tokens",
            "paged_attention/split_tokens.cu",
            split_tokens,
            {"splits": auto(minimum=1)},
        ),
        single_launch.VARIANT,
        *peers.PEERS,
    ),
    untuned=["single_launch", "split_tokens", "naive"],
)
