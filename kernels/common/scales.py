"""The layouts of FP8 scales, which docs/gemm_fp8.md describes."""

from ridgepoint.spec.rows import derived

SCALE_BLOCK = 128


def _blocks(size: int) -> int:
    return (size + SCALE_BLOCK - 1) // SCALE_BLOCK


def _padded(count: int) -> int:
    """A row of block scales is a multiple of 16 bytes, for TMA and cuBLASLt."""
    return (count + 3) // 4 * 4


def scale_shape(rows: int, columns: int, scaling: str, is_weight: bool) -> tuple[int, ...]:
    """Of the scales of x or of the weights. It branches on no size, so those may be symbolic."""
    if scaling != "block":
        return (rows if scaling == "row" or (scaling == "channel" and is_weight) else 1,)
    if is_weight:
        return derived(rows, _blocks), _padded(_blocks(columns))
    return _blocks(columns), derived(rows, _padded)
