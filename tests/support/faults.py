"""Ways to spoil a right result, all of which the checker must reject."""

import numpy as np


def _with(index, change):
    def spoil(values):
        values = values.copy()
        values[index] = change(values[index])
        return values

    return spoil


FAULTS = {
    "zeros": np.zeros_like,
    "a NaN": _with((1, 5), lambda _: np.nan),
    "one wrong element": _with((-1, -1), lambda value: -value),
    "an unwritten tail": _with((-1, slice(-3, None)), lambda _: np.nan),
}
