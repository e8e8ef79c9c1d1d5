"""The reference, and the magnitude that scales its error bound.

A kernel may round each weight of the softmax to 16 bits. Those errors add up as a random walk, and
never to more than all terms' sizes. A share of those sizes covers the scores' and the sums' errors.
"""

import numpy as np

from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import HALF_ULP
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch
from ridgepoint.spec.reference import Expected

from .problem import problem, sizes, softmax_scale

DEVIATIONS, SUM_SHARE = 4, 1 / 32  # reference.cu repeats these.


def tolerance(dtype: str) -> float:
    return HALF_ULP[dtype][0]


def _gathered(
    case: Case, inputs: Arrays, name: str, sequence: int, tokens: np.ndarray
) -> np.ndarray:
    """The keys or the values of some tokens, as [head, token, D]."""
    s, cache = sizes(case), inputs[f"{name}_cache"]
    cache = cache if case.options["layout"] == "nhd" else cache.swapaxes(1, 2)
    pages = inputs["page_table"][sequence, tokens // s.page]
    exists = (pages >= 0) & (pages < s.pages)
    found = cache[np.where(exists, pages, 0), tokens % s.page].astype(np.float64)
    found[~exists] = 0
    return np.asarray(found.swapaxes(0, 1) * np.float64(inputs.get(f"{name}_scale", [1])[0]))


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    s, window = sizes(case), int(case.options["window"])
    value, magnitude = np.zeros((2, len(rows), s.queries, s.heads, s.head_size))
    for row, query in np.ndindex(len(rows), s.queries):
        sequence = rows[row]
        end = min(int(inputs["seq_lens"][sequence]), s.table_width * s.page) - (
            s.queries - 1 - query
        )
        if end <= 0:
            continue
        tokens = np.arange(max(0, end - window) if window else 0, end)
        k, v = (_gathered(case, inputs, name, sequence, tokens) for name in "kv")
        q = inputs["q"][sequence, query].astype(np.float64).reshape(s.key_heads, s.group, -1)
        scores = q @ k.swapaxes(1, 2) * np.float32(softmax_scale(case))
        weights = np.exp(scores - scores.max(2, keepdims=True))
        weights /= weights.sum(2, keepdims=True)
        size, walk = weights @ np.abs(v), np.sqrt(weights**2 @ v**2)
        value[row, query] = (weights @ v).reshape(s.heads, -1)
        allowed = np.minimum(size, DEVIATIONS * walk) + SUM_SHARE * size
        magnitude[row, query] = allowed.reshape(s.heads, -1)
    return {"y": (value, magnitude)}


def reference_launch(case: Case, rows: range) -> Launch:
    s = sizes(case)
    arguments = (problem(case), rows.start, Pointer("y_value"), Pointer("y_magnitude"))
    return Launch("reference", (len(rows) * s.queries * s.heads,), (32,), arguments)
