"""Fills in whatever is left `auto`: of the tilings that fit, it takes the one that the model
expects to be fastest."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Params

from .candidates import candidates, one_of
from .model import estimated_us, heuristic_for
from .tiling import Gemm, Size, Tiling

TOO_LARGE = "has too many steps to count in 31 bits"
REACH = 1024  # How far a cluster's tiles can reach beyond an edge.
NEIGHBOURS, NEAR, CLEAR_WIN = 3, 4, 1.01


def ranked_tilings(
    gemm: Gemm, params: Params, card: Card, extra_us: Callable[[Tiling], Size] | None = None
) -> Iterator[Tiling]:
    """The valid tilings, the most promising first. `extra_us` gives what the operation adds to the
    time of each."""
    sizes = (gemm.batch * gemm.m, gemm.batch * gemm.n, gemm.k * gemm.item_bytes)
    require(max(sizes) + REACH <= 2**31 and sizes[0] * gemm.n * gemm.steps < 2**48, TOO_LARGE)
    many = candidates(gemm, params, card.multiprocessors)
    times = estimated_us(many, heuristic_for(card)) + (extra_us(many) if extra_us else 0)
    require((countable := many.is_countable).any(), TOO_LARGE)
    times[~countable] = math.inf
    yield one_of(many, int(times.argmin()))  # It mostly fits, and sorting takes a while.
    yield from (one_of(many, i) for i in np.argsort(times, kind="stable")[1:] if countable[i])


def beats_cublas(layout: str, shape: tuple[int, ...], card: Card) -> bool:
    """Whether gemm's heuristic clearly won at each of the nearest shapes that were raced. None of
    their sizes may be off by more than a factor of NEAR."""
    contests = [each for each in heuristic_for(card).contests if each.layout == layout]
    if len(contests) < NEIGHBOURS:
        return False
    apart = np.abs(np.log(np.array([each.shape for each in contests]) / shape))
    nearest = np.argsort((apart**2).sum(1))[:NEIGHBOURS]
    is_near = apart[nearest].max() <= math.log(NEAR)
    return bool(is_near) and all(contests[i].speedup >= CLEAR_WIN for i in nearest)
