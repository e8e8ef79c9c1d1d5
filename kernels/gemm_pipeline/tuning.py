"""The tunables of a kernel on the GEMM pipeline. README.md describes them."""

from dataclasses import dataclass, fields
from typing import Any

from ridgepoint.spec.case import Params
from ridgepoint.spec.parameters import Parameter

CLUSTERS = ("1x1", "1x2", "2x1", "2x2", "1x4")
LAYOUTS = ("row_major", "packed")
Number = Any  # A whole number, or "auto".


@dataclass(frozen=True)
class Tuning:
    """A value for each tunable. The default serves a kernel that does not have that parameter."""

    weights: str = "row_major"
    tile_m: Number = "auto"
    tile_n: Number = "auto"
    stages: Number = "auto"
    in_flight: Number = "auto"
    schedule: str = "auto"
    splits: Number = "auto"
    stream_waves: Number = "auto"
    exchange: str = "auto"
    reduction: str = "deterministic"
    counters: str = "self_resetting"
    cluster: str = "auto"
    group_m: int = 8
    blocks: Number = "auto"
    l2_promotion: int = 256
    cache_hint: str = "auto"
    head_start: Number = "auto"
    release_steps: Number = "auto"
    store: str = ""
    consumers: str = "cooperative"
    blocks_per_sm: Number = 1
    prefetch_mb: Number = 0

    @property
    def may_leave_whole(self) -> bool:
        """Whether a schedule that splits no tile is allowed."""
        is_free = self.splits in ("auto", 1) and self.exchange != "cluster"
        return is_free and self.schedule in ("auto", "data_parallel")

    @classmethod
    def of(cls, params: Params) -> "Tuning":
        return cls(**{each.name: params[each.name] for each in fields(cls) if each.name in params})


def auto(*choices: int | str, minimum: int | None = None) -> Parameter:
    return Parameter("auto", ("auto", *choices), minimum)


FOR_LARGE_SHAPES = {"store": auto("direct", "tma"), "consumers": auto("cooperative", "ping_pong")}


def parameters(heights: set[int], widths: set[int], fewest_stages: int) -> dict[str, Parameter]:
    """The parameters that every kernel on the pipeline has."""
    return {
        "weights": Parameter(Tuning.weights, LAYOUTS),
        "tile_m": auto(*sorted(heights)),
        "tile_n": auto(*sorted(widths)),
        "stages": auto(minimum=fewest_stages),
        "in_flight": auto(minimum=1),
        "schedule": auto("data_parallel", "split_k", "stream_k"),
        "splits": auto(minimum=1),
        "stream_waves": auto(minimum=0),
        "exchange": auto("cluster", "workspace"),
        "reduction": Parameter(Tuning.reduction, ("deterministic", "atomic")),
        "counters": Parameter(Tuning.counters, ("self_resetting", "memset")),
        "cluster": auto(*CLUSTERS),
        "group_m": Parameter(Tuning.group_m, minimum=1),
        "blocks": auto(minimum=1),
        "l2_promotion": Parameter(Tuning.l2_promotion, (128, 256)),
        "cache_hint": auto("none", "evict_first"),
        "head_start": auto(minimum=0),
        "release_steps": auto(minimum=0),
    }
