"""The further trials of a user's operation: its inputs made large, tiny and extreme."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.measure.host_reference import real_inputs
from ridgepoint.spec.buffers import OVERFLOW, Buffer, Role, Trial
from ridgepoint.spec.case import Arrays
from ridgepoint.spec.operation import Operation

# Larger cases get no such trials, since NumPy would take minutes.
MOST_BYTES, MOST_FLOPS = 64 << 20, 1 << 35
LARGE, TINY, FAR = 100, 1e-4, 10_000


def _extreme(values: NDArray[Any]) -> NDArray[Any]:
    """Rows in turn far below zero, masked with -inf, zero, and far above zero."""
    rows = values.reshape(-1, values.shape[-1]).copy()
    rows[0::4] -= FAR
    rows[1::4, : rows.shape[1] // 2] = -np.inf
    rows[2::4] = 0
    rows[3::4] += FAR
    return rows.reshape(values.shape)


def _stressed(operation: Operation, inputs: Arrays, buffers: Sequence[Buffer]) -> list[Buffer]:
    """The inputs to change. Weights, and inputs of one sign such as scales, stay as they are if
    there are others."""
    names = real_inputs(operation, inputs)
    chosen = [buffer for buffer in buffers if buffer.name in names]
    chosen = [buffer for buffer in chosen if buffer.role is not Role.CONSTANT] or chosen
    return [buffer for buffer in chosen if (inputs[buffer.name] < 0).any()] or chosen


def stress_trials(
    operation: Operation, inputs: Arrays, buffers: Sequence[Buffer]
) -> Iterator[tuple[Trial, Arrays]]:
    """Each trial, whose name says what its values are, with all its inputs. `inputs` are those of
    the timed trial."""
    if not (chosen := _stressed(operation, inputs, buffers)):
        return

    def changed(change: Callable[[NDArray[Any]], NDArray[Any]], some: Sequence[Buffer]) -> Arrays:
        arrays = dict(inputs)
        for buffer in some:
            values, most = (
                change(inputs[buffer.name].astype(np.float32)),
                0.8 * min(OVERFLOW[buffer.dtype], OVERFLOW["fp32"]),
            )
            keeps = np.isinf(values) & (buffer.dtype != "e4m3")  # It has no infinities.
            arrays[buffer.name] = np.where(keeps, values, values.clip(-most, most))
        return arrays

    names = ", ".join(buffer.name for buffer in chosen)
    yield Trial(f"large values ({names} times {LARGE})"), changed(lambda x: x * LARGE, chosen)
    yield Trial(f"tiny values ({names} times {TINY:g})"), changed(lambda x: x * TINY, chosen)
    first = max(chosen, key=lambda buffer: buffer.count)
    rows = f"rows of {first.name} near -{FAR}, half -inf, zero and near {FAR} in turn"
    yield Trial(f"extreme values ({rows})"), changed(_extreme, [first])
