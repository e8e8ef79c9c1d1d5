"""Fills in whatever is left `auto`: of the tilings that fit, it takes the one that the model
expects to be fastest."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import round_up

from .candidates import candidates, one_of
from .model import Heuristic, estimated_us, heuristic_for
from .tiling import Gemm, Size, Tiling
from .tuning import Tuning

TOO_LARGE = "has too many steps to count in 31 bits"
REACH = 1024  # How far a cluster's tiles can reach beyond an edge.
NEIGHBOURS, NEAR, CLEAR_WIN = 3, 4, 1.01
ALIKE_ROWS = 16  # M is rounded up to a multiple of this, so that near values share a ranking.

ExtraUs = Callable[[Tiling], Size]


@lru_cache(4096)
def _ranked(
    gemm: Gemm, tuning: Tuning, card: Card, heuristic: Heuristic, *extras: ExtraUs
) -> tuple[Tiling, Size]:
    """All candidates, and the indices of those that can be counted, from the fastest on."""
    many = candidates(gemm, tuning, card.multiprocessors)
    times = estimated_us(many, heuristic) + sum(extra_us(many) for extra_us in extras)
    order = np.argsort(times, kind="stable")
    return replace(many), order[many.is_countable[order]]  # The copy holds no derived arrays.


def ranked_tilings(gemm: Gemm, tuning: Tuning, card: Card, *extras: ExtraUs) -> Iterator[Tiling]:
    """The valid tilings, the most promising first. `extras` give what the operation, or its site,
    adds to the time of each."""
    sizes = (gemm.batch * gemm.m, gemm.batch * gemm.n, gemm.k * gemm.item_bytes)
    require(max(sizes) + REACH <= 2**31 and sizes[0] * gemm.n * gemm.steps < 2**48, TOO_LARGE)
    alike = replace(gemm, m=round_up(gemm.m, ALIKE_ROWS)) if gemm.m > ALIKE_ROWS else gemm
    many, order = _ranked(alike, tuning, card, heuristic_for(card), *extras)
    require(len(order) > 0, TOO_LARGE)
    yield from (one_of(many, index, gemm) for index in order)


def _nearest_speedups(layout: str, fp8: str, shape: tuple[int, ...], card: Card) -> list[float]:
    """Our kernel's speed-ups over cuBLAS at the NEIGHBOURS raced shapes nearest to `shape`. Returns
    none if any of those differs from `shape` by more than a factor of NEAR in some dimension."""
    races = [c for c in heuristic_for(card).contests if (c.layout, c.fp8) == (layout, fp8)]
    if len(races) < NEIGHBOURS:
        return []
    apart = np.abs(np.log(np.array([each.shape for each in races]) / shape))
    nearest = np.argsort((apart**2).sum(1))[:NEIGHBOURS]
    return [races[i].speedup for i in nearest] if apart[nearest].max() <= math.log(NEAR) else []


def beats_cublas(layout: str, shape: tuple[int, ...], card: Card) -> bool:
    """Whether gemm's heuristic clearly won at each of the nearest shapes."""
    return min(_nearest_speedups(layout, "", shape, card), default=0) >= CLEAR_WIN


def loses_in_fp8(fp8: str, shape: tuple[int, ...], card: Card) -> bool:
    """Whether gemm_fp8's heuristic lost at the nearest shapes, taken together."""
    return math.prod(_nearest_speedups("nt", fp8, (*shape, 1), card)) < 1
