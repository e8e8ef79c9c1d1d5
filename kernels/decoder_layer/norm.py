"""Launches norm.cu, an RMSNorm. It runs in the 4-bit layer, and in rp.Decoder before lm_head. It
has no reference of its own: the layer's check covers it."""

from ridgepoint.api import Operation
from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.spec.variant import Variant

from ..paged_attention.operation import OPERATION as ATTENTION
from ..quantise_fp8.in_a_chain import EPSILON

THREADS, PIECES = 256, (1, 2, 4, 8)
WIDEST = 8 * THREADS * PIECES[-1]


class Norm(Struct):
    x: Pointer
    gain: Pointer
    y: Pointer
    columns: int
    epsilon: float
    early_gain: int
    guards_next: int


def _operands(case: Case) -> tuple[Buffer, ...]:
    shape, dtype = (case.shape["M"], case.shape["H"]), str(case.options["dtype"])
    return (
        Buffer("x", shape, dtype, Role.INPUT),
        Buffer("gain", shape[1:], dtype, Role.CONSTANT),
        Buffer("y", shape, dtype, Role.OUTPUT),
    )


def _norm(case: Case, params: Params, card: Card) -> Program:
    rows, columns, site = case.shape["M"], case.shape["H"], case.site
    case.require_multiple(8, "H")
    require(columns <= WIDEST, f"needs H to be at most {WIDEST}")
    argument = Norm(
        x=Pointer("x"),
        gain=Pointer("gain"),
        y=Pointer("y"),
        columns=columns,
        epsilon=float(case.options["epsilon"]),
        early_gain=not site.may_change("gain"),
        guards_next=site.guards_next,
    )
    pieces = next(count for count in PIECES if 8 * THREADS * count >= columns)
    launch = Launch(f"norm_{pieces}", (rows,), (THREADS,), (argument,), chainable=True)
    return Program((launch,), read_early=frozenset(["gain"] if argument.early_gain else []))


OPERATION = Operation(
    dimensions=["M", "H"],
    options={"dtype": ATTENTION.options["dtype"], "epsilon": EPSILON},
    operands=_operands,
    variants=(Variant("norm", "decoder_layer/norm.cu", _norm),),
)
