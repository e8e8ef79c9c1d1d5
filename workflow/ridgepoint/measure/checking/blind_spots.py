"""Tests a check itself: would it pass a result that is plainly wrong, without a flag?"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.measure.checking.compare import distance, half_ulp
from ridgepoint.measure.checking.host_reference import HostReference
from ridgepoint.measure.checking.judge import Judge
from ridgepoint.spec.buffers import RANGES, Buffer, Role
from ridgepoint.spec.launch import ceil_div

SAMPLE_ELEMENTS = 1 << 18  # The most elements of each output that are looked at.


def _sample(judge: Judge, output: Buffer) -> tuple[slice, NDArray[Any], NDArray[Any]]:
    """Some rows of an output, with their values and bounds."""
    reference, tolerance, name = judge.reference(), judge.tolerance(output), output.name
    height = max(1, SAMPLE_ELEMENTS * output.shape[0] // output.count)
    if isinstance(reference, HostReference):
        count = len(reference.value(name))
        rows = slice(0, count, ceil_div(count, height))
        if tolerance is None and not judge.trial.exact:
            value, allowed = reference.value(name)[rows], reference.derived[name].allowed[rows]
            return rows, value, half_ulp(value, output.dtype) + allowed
        value, magnitude = (part[rows] for part in reference.stated(name))
    else:
        rows = slice(min(height, reference[name][0].buffer.shape[0]))
        value, magnitude = (judge.bench.read(v.rows(range(rows.stop))) for v in reference[name])
    share = 0 if judge.trial.exact else tolerance or 0
    return rows, value, half_ulp(value, output.dtype) + share * magnitude


def _misses_a_lost_update(judge: Judge, name: str) -> bool:
    """A derived bound has a stricter rule of its own for that."""
    reference, output = judge.reference(), judge.bench.operands[name].buffer
    if not isinstance(reference, HostReference) or judge.tolerance(output) is not None:
        return True
    derived = reference.derived[name]
    return derived.start is not None and not derived.errors(derived.start).bad


def _blind_spots(judge: Judge) -> Iterator[str]:
    judge.take_the_bench()
    for name, allocation in judge.bench.operands.items():
        if not (output := allocation.buffer).is_result:
            continue
        rows, value, bound = _sample(judge, output)
        if (distance(np.zeros_like(value), value, output.dtype) <= bound).all():
            yield f"zeros in {name}"
        if name in judge.bench.starts:  # Any other output starts as NaN, which never passes.
            start = judge.bench.read(judge.bench.starts[name].view(0).rows(range(rows.stop)))[rows]
            is_within = (distance(start, value, output.dtype) <= bound).all()
            # A call writes only a few rows of a KV cache. If none of them was sampled, an
            # unchanged sample is right, and no sign of a weak check.
            could_tell = output.role is not Role.CACHE or not np.array_equal(start, value, True)
            if is_within and could_tell and _misses_a_lost_update(judge, name):
                yield f"{name} left untouched"
        if output.dtype in RANGES:
            continue
        # No check can see a per cent in an element that its type rounds as coarsely.
        shows_it = np.isfinite(value) & (half_ulp(value, output.dtype) < 0.005 * np.abs(value))
        if shows_it.any() and np.mean(bound[shows_it] >= 0.01 * np.abs(value[shows_it])) > 0.5:
            yield f"an error of 1% in most elements of {name}"


def weakness_of(judges: Sequence[Judge]) -> str:
    """The wrong results that every trial would pass, in words, or an empty string."""
    spots = set(_blind_spots(judges[0]))
    for judge in judges[1:]:
        spots = spots and spots & set(_blind_spots(judge))
    return f"the check would pass {', or '.join(sorted(spots))}" if spots else ""
