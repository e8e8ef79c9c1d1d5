"""The launch of on_chip.cu."""

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Program, ceil_div, round_up
from ridgepoint.spec.parameters import Parameter

from .problem import RUN, problem

THREADS, CHUNK_BYTES, SLOTS = 512, 16384, 14
LINE_RUNS = 16  # A share starts at a whole line of the result.
PAYS_ABOVE = 1 << 22  # Elements. With fewer, two launches that overlap are as fast.
PARAMETERS = {
    "blocks": Parameter("auto", ("auto",), minimum=1),
    "in_flight": Parameter(4, tuple(range(1, SLOTS + 1))),
    "cache_hint": Parameter("evict_first", ("none", "evict_first")),
}


class Flat(Struct):
    wide: Pointer
    values: Pointer
    scale: Pointer
    input_scale: Pointer | None
    board: Pointer
    runs: int
    share: int
    in_flight: int
    evict_first: int


def program(case: Case, params: Params, card: Card) -> Program:
    p = problem(case)
    runs, left_over = divmod(p.rows * p.columns, RUN)
    require(p.down * p.across == 1, "needs one scale for the whole matrix")
    require(p.pitch == p.columns and not left_over, f"needs a multiple of {RUN} elements, in a row")
    require(runs < 2**30, "needs its runs to count in 30 bits")
    enough = min(card.multiprocessors, ceil_div(runs, THREADS))
    asked = enough if params["blocks"] == "auto" else params["blocks"]
    require(asked <= THREADS, f"can have at most {THREADS} blocks")
    share = round_up(ceil_div(runs, asked), LINE_RUNS)
    blocks = ceil_div(runs, share)
    board = Buffer("board", (blocks + 1,), "u32", Role.STATE)
    flat = Flat(
        wide=p.wide,
        values=p.values,
        scale=p.scales,
        input_scale=p.input_scale,
        board=Pointer(board.name),
        runs=runs,
        share=share,
        in_flight=params["in_flight"],
        evict_first=params["cache_hint"] == "evict_first",
    )
    shared = min(SLOTS * CHUNK_BYTES, share * RUN * ITEM_BYTES[str(case.options["dtype"])])
    launch = Launch("on_chip", (blocks,), (THREADS,), (flat,), shared, chainable=True)
    return Program((launch,), (board,), decision=Decision(f"{blocks} blocks"))
