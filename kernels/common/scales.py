"""The layouts of FP8 scales, which gemm_fp8/README.md describes."""

import numpy as np

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.case import Case
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.rows import derived

SCALE_BLOCK = 128
WEIGHT_SCALINGS = ("tensor", "block", "row", "interleaved")  # As in scaled_weights.cuh.
CALIBRATIONS = ("none", "fixed", "capped")  # See calibration.cuh.
CALIBRATION = Parameter("none", CALIBRATIONS, macro="RIDGEPOINT_CALIBRATION")


def input_scale_pointer(case: Case, name: str = "input_scale") -> Pointer | None:
    return None if case.options["calibration"] == "none" else Pointer(name)


def _blocks(size: int) -> int:
    return (size + SCALE_BLOCK - 1) // SCALE_BLOCK


def _padded(count: int) -> int:
    """A row of block scales is a multiple of 16 bytes, for TMA and cuBLASLt."""
    return (count + 3) // 4 * 4


def scale_shape(rows: int, columns: int, scaling: str, is_weight: bool) -> tuple[int, ...]:
    """The shape of x's scales, or of the weights'. It branches on no size, so those may be
    symbolic."""
    if scaling == "interleaved":
        return _blocks((rows + 1) // 2), 2, _padded(_blocks(columns))
    if scaling != "block":
        return (rows if scaling == "row" or (scaling == "channel" and is_weight) else 1,)
    if is_weight:
        return derived(rows, _blocks), _padded(_blocks(columns))
    return _blocks(columns), derived(rows, _padded)


class ScaledWeights(Struct):
    values: Pointer | None = None
    scales: Pointer | None = None
    k: int
    scale_pitch: int = 0
    scaling: int = 0


def scaled_weights(values: str, scales: str, k: int, scaling: str) -> ScaledWeights:
    return ScaledWeights(
        values=Pointer(values),
        scales=Pointer(scales),
        k=k,
        scale_pitch=scale_shape(1, k, scaling, is_weight=True)[-1],
        scaling=WEIGHT_SCALINGS.index(scaling),
    )


def dequantised(w: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The weights in FP64. The number of the scales' dimensions shows their layout."""
    rows, columns = np.ogrid[: w.shape[0], : w.shape[1]]
    if scales.ndim == 3:
        each = scales[rows // (2 * SCALE_BLOCK), rows % 2, columns // SCALE_BLOCK]
    elif scales.ndim == 2:
        each = scales[rows // SCALE_BLOCK, columns // SCALE_BLOCK]
    else:
        each = scales[:, None]
    return np.asarray(w.astype(np.float64) * each)
