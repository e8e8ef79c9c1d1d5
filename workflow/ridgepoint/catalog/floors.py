"""The floor of any operation: kernels that move its bytes and compute nothing."""

from collections.abc import Callable, Iterable
from typing import Annotated

from ridgepoint.errors import require
from ridgepoint.spec.arguments import I64, Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div, round_up
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

Operands = Callable[[Case], tuple[Buffer, ...]]

SPANS = 4  # kSpans in harness/spans.cuh.
SLIGHT = 0.005  # The share of the bytes that a floor may leave unread, in operands beyond SPANS.
STREAMED = 1 / 8  # floor_bulk streams the constants that have this share of the largest one's size.
SINK = Buffer("sink", (1,), "fp32", Role.SCRATCH)
BOTH_HINTS = ["evict_first", "none"]  # Which is faster depends on what L2 holds.
CACHE_HINT = Parameter("evict_first", ("none", "evict_first"))


def floor_source(variant: str) -> str:
    return f"harness/{variant}.cu"


class Span(Struct):
    start: Pointer | None
    bytes: I64


class Traffic(Struct):
    constants: Annotated[tuple[Span, ...], SPANS]
    inputs: Annotated[tuple[Span, ...], SPANS]
    outputs: Annotated[tuple[Span, ...], SPANS]
    sink: Pointer


class Stream(Struct):
    bytes: I64
    block_bytes: I64
    step_bytes: I64
    chunks: int
    chunk_bytes: int


class Streams(Struct):
    constant_streams: Annotated[tuple[Stream, ...], SPANS]
    stage_bytes: int
    stages: int
    evict_first: int


def _span(buffer: Buffer) -> Span:
    return Span(start=Pointer(buffer.name), bytes=buffer.nbytes)


def _with_role(operands: Iterable[Buffer], role: Role) -> list[Buffer]:
    """A floor reads a cache as it does weights."""
    chosen = (
        o for o in operands if o.nbytes and (Role.CONSTANT if o.is_streamed else o.role) is role
    )
    return sorted(chosen, key=lambda o: -o.nbytes)


def _traffic(operands: tuple[Buffer, ...]) -> Traffic:
    def spans(role: Role) -> tuple[Span, ...]:
        chosen = _with_role(operands, role)
        chosen, rest = chosen[:SPANS], sum(buffer.nbytes for buffer in chosen[SPANS:])
        is_slight = role is not Role.OUTPUT and rest <= SLIGHT * sum(o.nbytes for o in operands)
        require(is_slight or not rest, f"needs at most {SPANS} large operands of each role")
        return (*map(_span, chosen), *[Span(start=None, bytes=0)] * (SPANS - len(chosen)))

    return Traffic(
        constants=spans(Role.CONSTANT),
        inputs=spans(Role.INPUT),
        outputs=spans(Role.OUTPUT),
        sink=Pointer(SINK.name),
    )


def vector_floor(operands: Operands) -> Variant:
    def program(case: Case, params: Params, card: Card) -> Program:
        require(params["block_size"] >= 16, "needs 16 or more threads a block")
        blocks = card.multiprocessors * params["blocks_per_sm"]
        if pieces := params["pieces"]:  # Blocks that come and go mix the reads and the writes.
            largest = max(operand.nbytes for operand in operands(case))
            blocks = ceil_div(largest, 16 * pieces * params["block_size"])
        launch = Launch(
            "floor_vector",
            (blocks,),
            (params["block_size"],),
            (_traffic(operands(case)), params["cache_hint"] == "evict_first"),
            chainable=True,
        )
        return Program((launch,), (SINK,))

    parameters = {
        "block_size": Parameter(512, minimum=1),
        "blocks_per_sm": Parameter(2, minimum=1),
        "pieces": Parameter(0, minimum=0),
        "cache_hint": CACHE_HINT,
    }
    sweep = (
        {"block_size": [512, 1024], "blocks_per_sm": [1, 2], "cache_hint": BOTH_HINTS},
        {"block_size": 256, "pieces": [1, 2, 4], "cache_hint": "none"},
    )
    return Variant(
        "floor_vector", floor_source("floor_vector"), program, parameters, sweep, "floor"
    )


def _stream(nbytes: int, params: Params, card: Card) -> Stream:
    total, blocks = nbytes // 16 * 16, card.multiprocessors
    # Every block takes the same number of chunks, so the chunks shrink to fit.
    chunks = max(1, ceil_div(total, blocks * params["chunk_kib"] * 1024))
    chunk = round_up(ceil_div(total, blocks * chunks), 128)
    is_interleaved = params["order"] == "interleaved"
    return Stream(
        bytes=total,
        block_bytes=chunk if is_interleaved else chunk * chunks,
        step_bytes=chunk * blocks if is_interleaved else chunk,
        chunks=chunks,
        chunk_bytes=chunk,
    )


def bulk_floor(operands: Operands) -> Variant:
    def program(case: Case, params: Params, card: Card) -> Program:
        constants = _with_role(operands(case), Role.CONSTANT)
        require(bool(constants), "the operation has no weights to stream")
        large = [c.nbytes for c in constants if c.nbytes >= STREAMED * constants[0].nbytes]
        each = tuple(_stream(n, params, card) for n in (*large, *[0] * SPANS)[:SPANS])
        streams = Streams(
            constant_streams=each,
            stage_bytes=max(stream.chunk_bytes for stream in each),
            stages=params["stages"],
            evict_first=params["cache_hint"] == "evict_first",
        )
        launch = Launch(
            "floor_bulk",
            (card.multiprocessors,),
            (32 + 128,),
            (_traffic(operands(case)), streams),
            shared_bytes=streams.stages * (streams.stage_bytes + 8),
            chainable=True,
        )
        return Program((launch,), (SINK,))

    parameters = {
        "chunk_kib": Parameter(32, minimum=1),
        "stages": Parameter(4, minimum=1),
        "order": Parameter("interleaved", ("interleaved", "blocked")),
        "cache_hint": CACHE_HINT,
    }
    sweep = ({"chunk_kib": [16, 32], "stages": [2, 3, 4, 6], "cache_hint": BOTH_HINTS},)
    source = floor_source("floor_bulk")
    return Variant("floor_bulk", source, program, parameters, sweep, "floor", min_capability=90)


def update_floor(operands: Operands) -> Variant:
    def program(case: Case, params: Params, card: Card) -> Program:
        given = operands(case)
        require(
            len(in_place := _with_role(given, Role.IN_OUT)) == 1,
            "the floor updates one operand in place",
        )
        (updated,) = in_place
        require(params["block_size"] >= 16, "needs 16 or more threads a block")
        partner = next(
            (o for o in _with_role(given, Role.INPUT) if o.nbytes == updated.nbytes), None
        )
        arguments = (
            _traffic(tuple(operand for operand in given if operand is not partner)),
            _span(updated),
            Pointer(partner.name) if partner else None,
            params["cache_hint"] == "evict_first",
            0,
        )
        blocks = ceil_div(updated.nbytes, 16 * params["pieces"] * params["block_size"])
        kernel = f"floor_update_{params['pieces']}"
        launch = Launch(kernel, (blocks,), (params["block_size"],), arguments, chainable=True)
        return Program((launch,), (SINK,))

    parameters = {
        "block_size": Parameter(256, minimum=1),
        "pieces": Parameter(1, (1, 2, 4)),
        "cache_hint": Parameter("none", CACHE_HINT.choices),
    }
    sweep = (
        {"block_size": [128, 256, 512], "pieces": [1, 2, 4]},
        {"pieces": [1, 2], "cache_hint": "evict_first"},
    )
    return Variant(
        "floor_update", floor_source("floor_update"), program, parameters, sweep, "floor"
    )


def all_variants(operation: Operation, seed: int = 0) -> dict[str, Variant]:
    """The operation's variants and its floors, which move the bytes of a run with this seed."""
    known: dict[str, tuple[Buffer, ...]] = {}

    def moved(case: Case) -> tuple[Buffer, ...]:
        if repr(case) not in known:  # Working it out can mean making the inputs.
            known[repr(case)] = operation.work(case, seed).buffers
        return known[repr(case)]

    floors = (kind(moved) for kind in (vector_floor, bulk_floor, update_floor))
    return {variant.name: variant for variant in (*operation.variants, *floors)}


def variants_at(operation: Operation, case: Case) -> dict[str, Variant]:
    """The variants of a case, with only the floors that suit it. An option may decide whether a
    call is in place."""
    wrong = ("floor_vector", "floor_bulk") if operation.in_place(case) else ("floor_update",)
    return {name: each for name, each in all_variants(operation).items() if name not in wrong}
