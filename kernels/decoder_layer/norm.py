"""The launch of norm.cu. Its operation serves only as a part of a layer, and is checked with it."""

from ridgepoint.api import Operation
from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.spec.variant import Variant

from ..paged_attention.operation import OPERATION as ATTENTION
from .problem import sizes

THREADS, PIECES = 256, (1, 2, 4, 8)


class Norm(Struct):
    x: Pointer
    gain: Pointer
    y: Pointer
    columns: int
    epsilon: float
    early_gain: int
    guards_next: int


def _operands(case: Case) -> tuple[Buffer, ...]:
    shape, dtype = (sizes(case).rows, case.shape["H"]), str(case.options["dtype"])
    return (
        Buffer("x", shape, dtype, Role.INPUT),
        Buffer("gain", shape[1:], dtype, Role.CONSTANT),
        Buffer("y", shape, dtype, Role.OUTPUT),
    )


def _norm(case: Case, params: Params, card: Card) -> Program:
    s, site, each_piece = sizes(case), case.site, 8 * THREADS
    case.require_multiple(8, "H")
    widest = each_piece * PIECES[-1]
    require(s.hidden <= widest, f"needs H to be at most {widest}")
    argument = Norm(
        x=Pointer("x"),
        gain=Pointer("gain"),
        y=Pointer("y"),
        columns=s.hidden,
        epsilon=float(case.options["epsilon"]),
        early_gain=not site.may_change("gain"),
        guards_next=site.guards_next,
    )
    pieces = next(count for count in PIECES if count * each_piece >= s.hidden)
    launch = Launch(f"norm_{pieces}", (s.rows,), (THREADS,), (argument,), chainable=True)
    return Program((launch,), read_early=frozenset(["gain"] if argument.early_gain else []))


OPERATION = Operation(
    dimensions=["H"],
    options={"dtype": ATTENTION.options["dtype"]},
    operands=_operands,
    variants=(Variant("norm", "decoder_layer/norm.cu", _norm),),
)
