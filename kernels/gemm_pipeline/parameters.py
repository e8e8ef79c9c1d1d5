"""The tunables of a kernel on the GEMM pipeline. docs/gemm_pipeline.md describes them."""

from ridgepoint.spec.case import Params
from ridgepoint.spec.parameters import Parameter

from .candidates import CLUSTERS
from .instances import LOW_TILES_N, Family

LAYOUTS = ("row_major", "packed")
USUAL_RELEASE = 4
PACKING, WAITING = {"weights": "packed"}, {"early_weights": False}
FOLLOWS = {"follows": Parameter("gemm", ("gemm", "quantiser"))}
AFTER_A_QUANTISER: Params = {"follows": "quantiser", "release_steps": "auto", "head_start": 8}
FOR_LARGE_SHAPES = {
    "store": Parameter("auto", ("auto", "direct", "tma")),
    "consumers": Parameter("auto", ("auto", "cooperative", "ping_pong")),
}


def _auto(*choices: int | str, minimum: int | None = None) -> Parameter:
    return Parameter("auto", ("auto", *choices), minimum)


def parameters(*families: Family, fewest_stages: int) -> dict[str, Parameter]:
    tiles = [instance for family in families for instance in family.instances]
    heights, widths = (i.tile_m for i in tiles), (i.tile_n for i in tiles if i.tile_n)
    return {
        "weights": Parameter("row_major", LAYOUTS),
        "tile_m": _auto(*sorted(set(heights))),
        "tile_n": _auto(*sorted({*LOW_TILES_N, *widths})),
        "stages": _auto(minimum=fewest_stages),
        "in_flight": _auto(minimum=1),
        "schedule": _auto("data_parallel", "split_k", "stream_k"),
        "splits": _auto(minimum=1),
        "stream_waves": _auto(minimum=0),
        "exchange": _auto("cluster", "workspace"),
        "reduction": Parameter("deterministic", ("deterministic", "atomic")),
        "counters": Parameter("self_resetting", ("self_resetting", "memset")),
        "cluster": _auto(*CLUSTERS),
        "group_m": Parameter(8, minimum=1),
        "blocks": _auto(minimum=1),
        "l2_promotion": Parameter(256, (128, 256)),
        "cache_hint": _auto("none", "evict_first"),
        "head_start": Parameter(2, minimum=0),
        "release_steps": Parameter(USUAL_RELEASE, ("auto",), minimum=0),
        "early_weights": Parameter(True, (True, False)),
    }
