"""The launch of in_a_chain.cu."""

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.rows import derived
from ridgepoint.spec.variant import Variant

from ..common.prefetch import Prefetch
from ..common.scales import input_scale_pointer
from .problem import is_transposed, scale_shape

THREADS, BLOCK_COLUMNS = 256, 4096
PREFETCHING_BLOCKS = 128  # With few, their TMA units would hold up the GEMM beside them.
EPSILON = Parameter(1e-5, real=True, within=(1e-30, 1))


class Rows(Struct):
    wide: Pointer
    gain: Pointer | None
    input_scale: Pointer | None
    values: Pointer
    scales: Pointer
    rows: int
    columns: int
    pitch: int
    epsilon: float
    early_gain: int
    guards_next: int
    prefetch: Prefetch


def program(case: Case, params: Params, card: Card) -> Program:
    require(is_transposed(case), "needs block scaling of x")
    require(case.options["out_dtype"] == "e4m3", "needs the out_dtype e4m3")
    case.require_multiple(4, "K")
    case.require_pitches(4, "wide")
    (rows, columns), norms, site = case.shape.values(), case.options["has_norm"], case.site
    early_gain = bool(norms) and not site.may_change("gain")
    argument = Rows(
        wide=Pointer("wide"),
        gain=Pointer("gain") if norms else None,
        input_scale=input_scale_pointer(case),
        values=Pointer("values"),
        scales=Pointer("scales"),
        rows=rows,
        columns=columns,
        pitch=case.pitch("wide", columns),
        epsilon=float(case.options["epsilon"]),
        early_gain=early_gain,
        guards_next=site.guards_next,
        prefetch=site.prefetch or Prefetch(),
    )
    width, blocks = scale_shape(case)[1], min(PREFETCHING_BLOCKS, argument.prefetch.pieces)
    height = derived(width, lambda width: max(ceil_div(columns, BLOCK_COLUMNS), blocks // width))
    kernel = "norm_and_quantise" if norms else "quantise"
    launch = Launch(kernel, (width, height), (THREADS,), (argument,), chainable=True)
    return Program((launch,), read_early=frozenset(["gain"] if early_gain else []))


VARIANT = Variant("in_a_chain", "quantise_fp8/in_a_chain.cu", program, serves_ranges=True)
