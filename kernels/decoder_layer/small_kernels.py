"""The launches of norm.cu and rotate.cu. Their operations serve only as parts of a layer, and are
checked with it."""

from dataclasses import replace

from ridgepoint.api import Operation
from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div
from ridgepoint.spec.variant import Variant

from ..paged_attention import problem as attention
from ..paged_attention.operation import OPERATION as ATTENTION
from .problem import attention_case, rotation_operands, sizes

NORM_THREADS, NORM_PIECES = 256, (1, 2, 4, 8)
ROTATING_THREADS = 128  # Each takes 16 columns.


class Norm(Struct):
    x: Pointer
    gain: Pointer
    y: Pointer
    columns: int
    epsilon: float
    early_gain: int
    guards_next: int


class Rotation(Struct):
    attention: attention.Problem
    qkv: Pointer
    q_gain: Pointer | None
    k_gain: Pointer | None
    rope: Pointer
    key_heads: int
    epsilon: float


def _norm_operands(case: Case) -> tuple[Buffer, ...]:
    shape, dtype = (sizes(case).rows, case.shape["H"]), str(case.options["dtype"])
    return (
        Buffer("x", shape, dtype, Role.INPUT),
        Buffer("gain", shape[1:], dtype, Role.CONSTANT),
        Buffer("y", shape, dtype, Role.OUTPUT),
    )


def _norm(case: Case, params: Params, card: Card) -> Program:
    s, site, each_piece = sizes(case), case.site, 8 * NORM_THREADS
    case.require_multiple(8, "H")
    widest = each_piece * NORM_PIECES[-1]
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
    pieces = next(count for count in NORM_PIECES if count * each_piece >= s.hidden)
    launch = Launch(f"norm_{pieces}", (s.rows,), (NORM_THREADS,), (argument,), chainable=True)
    return Program((launch,), read_early=frozenset(["gain"] if argument.early_gain else []))


def _rotation_operands(case: Case) -> tuple[Buffer, ...]:
    s, dtype = sizes(case), str(case.options["dtype"])
    return (
        Buffer("qkv", (s.rows, s.qkv_width), dtype, Role.INPUT),
        *rotation_operands(case),
        Buffer("q", (s.rows, s.q_width), dtype, Role.OUTPUT),
    )


def _rotate(case: Case, params: Params, card: Card) -> Program:
    attention.require_head_size(case)
    s, has_norm = sizes(case), case.options["head_norm"]
    argument = Rotation(
        attention=replace(attention.problem(attention_case(case)), y=None),
        qkv=Pointer("qkv"),
        q_gain=Pointer("q_gain") if has_norm else None,
        k_gain=Pointer("k_gain") if has_norm else None,
        rope=Pointer("rope"),
        key_heads=case.shape["Hkv"],
        epsilon=float(case.options["epsilon"]),
    )
    grid = (s.rows, ceil_div(s.qkv_width, 16 * ROTATING_THREADS))
    launch = Launch("rotate", grid, (ROTATING_THREADS,), (argument,), chainable=True)
    early = (each.name for each in rotation_operands(case) if not each.is_result)
    return Program((launch,), read_early=frozenset(early))


NORM = Operation(
    dimensions=["H"],
    options={"dtype": ATTENTION.options["dtype"]},
    operands=_norm_operands,
    variants=(Variant("norm", "decoder_layer/norm.cu", _norm),),
)
ROTATE = Operation(
    dimensions=ATTENTION.dimensions,
    options=ATTENTION.options,
    operands=_rotation_operands,
    variants=(Variant("rotate", "decoder_layer/rotate.cu", _rotate),),
)
