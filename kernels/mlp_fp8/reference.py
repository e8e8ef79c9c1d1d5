"""The reference, which rounds nothing, and a bound that knows what FP8 between the stages costs.

Each activation that FP8 rounds is a source of noise, whose variance is carried through the stages.
On real values that comes to about a third of a result, which hides a lost step of K. So a second
trial makes every activation zero or a power of two. Any scale that a candidate takes from the
values leaves those as they are, and the bound shrinks to bf16's rounding.
"""

import ml_dtypes
import numpy as np

from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import SATURATED
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch, ceil_div
from ridgepoint.spec.reference import Expected

from ..common.epilogue import sigmoid
from ..common.scales import SCALE_BLOCK, dequantised
from .problem import problem, sizes

# reference.cu repeats these.
TOLERANCE = 2.0**-8  # A candidate may round down's result to bf16 before it adds x.
ROUNDING = 2.0**-8 / 3  # The variance of e4m3's relative error, at the bottom of a binade.
DEVIATIONS = 5  # In the mean the variance is half of that, so these are nearly 7.
FP32 = 2.0**-40  # The variance of a few roundings in FP32, which any value may have.


def unrounded_inputs(case: Case, rng: np.random.Generator) -> Arrays:
    """Each row of x has a power of two for its root mean square, or is all zeros. Each row of gate
    and up picks one element, from each step of K in turn. The gates are so large that SiLU gives
    the gate or zero."""
    m, h, i = sizes(case)
    fifths = h // 5  # One element of 2 and four of a half have a mean square of 1.
    row = np.repeat([2, 0.5, 1], [fifths, 4 * fifths, h % 5])
    x = rng.permuted(np.tile(row, (m, 1)), axis=1) * rng.choice([-1, 1], (m, h))
    x *= 2.0 ** rng.integers(2, 5, (m, 1))
    x[3::5] = 0
    rows, w = np.arange(2 * i), np.zeros((2 * i, h), ml_dtypes.float8_e4m3fn)
    steps = rows % ceil_div(h, SCALE_BLOCK)
    columns = (steps * SCALE_BLOCK + rng.integers(0, SCALE_BLOCK, 2 * i)) % h
    w[rows, columns] = np.where(rows % 2, 1, 256) * rng.choice([-1, 1], 2 * i)
    return {"x": x, "w_gate_up": w}


def _stage(inputs: Arrays, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A GEMM's x, saturated as its calibration would, and its weights."""
    most = SATURATED["e4m3"] * np.float64(inputs.get(f"{name}_input_scale", [np.inf])[0])
    return x.clip(-most, most), dequantised(inputs[f"w_{name}"], inputs[f"{name}_scale"])


def is_kept(values: np.ndarray) -> np.ndarray:
    """Whether each is zero or a power of two."""
    return np.asarray(np.abs(np.abs(np.frexp(values)[0]) - 0.75) > 0.25 - 2.0**-17)


def _rounding(values: np.ndarray) -> np.ndarray:
    """The variance that quantising adds."""
    return np.asarray(np.where(is_kept(values), FP32, ROUNDING) * values**2)


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    x = inputs["x"][rows.start : rows.stop].astype(np.float64)
    root = np.sqrt(np.mean(x**2, 1, keepdims=True) + np.float32(case.options["epsilon"]))
    normal, w = _stage(inputs, "gate_up", x / root * inputs["gain"].astype(np.float64))
    sums, variances = normal @ w.T, _rounding(normal) @ (w**2).T
    (gate, gate_variance), (up, up_variance) = (
        (sums[:, i::2], variances[:, i::2]) for i in range(2)
    )
    share = sigmoid(gate)
    silu, slope = gate * share, share * (1 + gate * (1 - share))
    inner, w = _stage(inputs, "down", silu * up)
    # SiLU's curvature is at most a half, which counts where its slope is zero.
    silu_variance = (slope**2 + gate_variance / 4) * gate_variance
    inner_variance = (
        silu_variance * (up**2 + up_variance) + silu**2 * up_variance + _rounding(inner)
    )
    down, noise = inner @ w.T, np.sqrt(inner_variance @ (w**2).T)
    magnitude = np.abs(down) + DEVIATIONS / TOLERANCE * noise
    return {"y": (x + down if case.options["has_residual"] else down, magnitude)}


def reference_launch(case: Case, rows: range) -> Launch:
    arguments = (problem(case), rows.start, Pointer("y_value"), Pointer("y_magnitude"))
    return Launch("reference", (len(rows),), (512,), arguments)
