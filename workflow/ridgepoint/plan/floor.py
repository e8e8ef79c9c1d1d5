"""The floor of any operation: kernels that move its bytes and compute nothing."""

from collections.abc import Callable, Iterable

from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import (
    Argument,
    Int64,
    Launch,
    Pointer,
    Program,
    ceil_div,
    require,
    round_up,
)
from ridgepoint.plan.operation import Case, Operation, Parameter, Params, Variant

Operands = Callable[[Case], tuple[Buffer, ...]]

SPANS = 4  # kSpans in common/spans.cuh.
SINK = Buffer("sink", (1,), "fp32", Role.SCRATCH)
CACHE_HINT = Parameter("evict_first", ("none", "evict_first"))


def _of_role(operands: Iterable[Buffer], role: Role) -> list[Buffer]:
    return sorted((o for o in operands if o.role is role), key=lambda o: -o.nbytes)


def _traffic(operands: tuple[Buffer, ...]) -> Argument:
    spans: list[Argument] = []
    for role in (Role.CONSTANT, Role.INPUT, Role.OUTPUT):
        chosen = _of_role(operands, role)
        require(len(chosen) <= SPANS, f"the floor moves at most {SPANS} operands of each role")
        spans += [(Pointer(operand.name), Int64(operand.nbytes)) for operand in chosen]
        spans += [(Int64(0), Int64(0))] * (SPANS - len(chosen))
    return (*spans, Pointer(SINK.name))


def vector_floor(operands: Operands) -> Variant:
    def program(case: Case, params: Params, card: Card) -> Program:
        require(params["block_size"] >= 16, "needs 16 or more threads a block")
        launch = Launch(
            "floor_vector",
            (card.multiprocessors * params["blocks_per_sm"],),
            (params["block_size"],),
            (_traffic(operands(case)), params["cache_hint"] == "evict_first"),
            chainable=True,
        )
        return Program((launch,), (SINK,))

    parameters = {
        "block_size": Parameter(512, minimum=1),
        "blocks_per_sm": Parameter(2, minimum=1),
        "cache_hint": CACHE_HINT,
    }
    sweep = ({"block_size": [512, 1024], "blocks_per_sm": [1, 2]},)
    return Variant("floor_vector", "common/floor_vector.cu", program, parameters, sweep, "floor")


def bulk_floor(operands: Operands) -> Variant:
    def program(case: Case, params: Params, card: Card) -> Program:
        constants = _of_role(operands(case), Role.CONSTANT)
        require(bool(constants), "the operation has no weights to stream")
        total, blocks = constants[0].nbytes // 16 * 16, card.multiprocessors
        # Every block takes the same number of chunks, so the chunks shrink to fit.
        chunks = max(1, ceil_div(total, blocks * params["chunk_kib"] * 1024))
        chunk = round_up(ceil_div(total, blocks * chunks), 128)
        if params["order"] == "interleaved":
            block_bytes, step_bytes = chunk, chunk * blocks
        else:
            block_bytes, step_bytes = chunk * chunks, chunk
        stream = (
            *(Int64(total), Int64(block_bytes), Int64(step_bytes)),
            *(chunks, chunk, params["stages"], params["cache_hint"] == "evict_first"),
        )
        launch = Launch(
            "floor_bulk",
            (blocks,),
            (32 + 128,),
            (_traffic(operands(case)), stream),
            shared_bytes=params["stages"] * (chunk + 8),
            chainable=True,
        )
        return Program((launch,), (SINK,))

    parameters = {
        "chunk_kib": Parameter(32, minimum=1),
        "stages": Parameter(4, minimum=1),
        "order": Parameter("interleaved", ("interleaved", "blocked")),
        "cache_hint": CACHE_HINT,
    }
    sweep = ({"chunk_kib": [16, 32], "stages": [2, 3, 4, 6]},)
    source = "common/floor_bulk.cu"
    return Variant("floor_bulk", source, program, parameters, sweep, "floor", min_capability=90)


def update_floor(operands: Operands) -> Variant:
    def program(case: Case, params: Params, card: Card) -> Program:
        given = operands(case)
        updated, *others = _of_role(given, Role.IN_OUT)
        require(not others, "the floor updates one operand in place")
        require(params["block_size"] >= 16, "needs 16 or more threads a block")
        partner = next((o for o in _of_role(given, Role.INPUT) if o.nbytes == updated.nbytes), None)
        arguments = (
            _traffic(tuple(operand for operand in given if operand is not partner)),
            (Pointer(updated.name), Int64(updated.nbytes)),
            Pointer(partner.name) if partner else Int64(0),
            *(params["cache_hint"] == "evict_first", 0),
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
    return Variant("floor_update", "common/floor_update.cu", program, parameters, sweep, "floor")


def all_variants(operation: Operation) -> dict[str, Variant]:
    kinds = (update_floor,) if operation.in_place else (vector_floor, bulk_floor)
    floors = (floor(operation.operands) for floor in kinds)
    return {variant.name: variant for variant in (*operation.variants, *floors)}
