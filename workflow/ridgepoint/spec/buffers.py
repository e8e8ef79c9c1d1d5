"""Operands and workspaces: their types, roles and the values they are given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum

ITEM_BITS = {
    "u4": 4,
    "bool": 8,
    "u8": 8,
    "i8": 8,
    "e4m3": 8,
    "e5m2": 8,
    "bf16": 16,
    "fp16": 16,
    "i16": 16,
    "fp32": 32,
    "u32": 32,
    "i32": 32,
    "fp64": 64,
    "i64": 64,
}
ITEM_BYTES = {dtype: bits // 8 for dtype, bits in ITEM_BITS.items() if bits >= 8}
TYPE_NAMES = {  # The names that PyTorch, NumPy and ml_dtypes share.
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
    "fp64": "float64",
    "bool": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "u32": "uint32",
    "i32": "int32",
    "i64": "int64",
}
RANGES = {  # The least and the greatest value of each type that holds whole numbers.
    "bool": (0, 1),
    **{f"u{bits}": (0, 2**bits - 1) for bits in (4, 8, 32)},
    **{f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
}
# Half an ulp of each type: relative for normal numbers, and absolute for subnormal ones.
HALF_ULP = {
    "e4m3": (2.0**-4, 2.0**-10),
    "e5m2": (2.0**-3, 2.0**-17),
    "bf16": (2.0**-8, 2.0**-134),
    "fp16": (2.0**-11, 2.0**-25),
    "fp32": (2.0**-24, 2.0**-150),
    "fp64": (2.0**-53, 2.0**-1074),
    **dict.fromkeys(RANGES, (0.0, 0.0)),
}

# The least value that each floating-point type cannot hold.
OVERFLOW = {
    "e4m3": 464.0,
    "e5m2": 61440.0,
    "bf16": 2.0**128 - 2.0**119,
    "fp16": 65520.0,
    "fp32": 2.0**128 - 2.0**103,
    "fp64": math.inf,
}
SATURATED = {"e4m3": 448.0, "e5m2": 57344.0}  # What a conversion to FP8 gives on overflow.


class Role(Enum):
    INPUT = "input"
    CONSTANT = "constant"  # Weights.
    CACHE = (
        "cache"  # Large and lasting. It is read as weights are, and may be written in a few rows.
    )
    OUTPUT = "output"
    IN_OUT = "in_out"  # Updated in place. Every call gets a copy that no call has touched.
    SCRATCH = "scratch"  # Filled with NaN before a check. A call may leave anything in it.
    STATE = "state"  # Zeroed once. Every call must leave it zero.


class Law(IntEnum):
    NORMAL = 0  # Mean a, standard deviation b.
    UNIFORM = 1  # From a to b.
    SPARSE_INTEGERS = 2  # With probability a, a whole number from 1 to b of either sign; else zero.
    POWERS_OF_TWO = 3  # With a whole exponent from a to b.
    LOG_NORMAL = 4  # The logarithm has mean a and standard deviation b.
    INDICES = 5  # From 0 to below a.
    EDGE_INDICES = 6  # As INDICES, but often 0, a - 1, b or a number out of range.
    # Normal with deviation a, in rows that are shifted by ±b, or hold ±b, -inf or a huge mask.
    EXTREME_ROWS = 7
    WHOLE_NUMBERS = 8  # From a to b, both included.


@dataclass(frozen=True)
class Trial:
    """A named set of input values on which candidates are checked.

    The values of an `exact` trial are so small and round that no sum of them is rounded, so the
    output must equal the reference. Peers are checked only on the trials that are `for_peers`.
    """

    name: str
    exact: bool = False
    for_peers: bool = True


REAL = Trial("real")
EXACT = Trial("small integers", exact=True)
EXTREME = Trial("extreme values", for_peers=False)  # Libraries define the corner cases differently.


@dataclass(frozen=True)
class Distribution:
    law: Law
    a: float
    b: float


@dataclass(frozen=True)
class Buffer:
    """A row-major array on the device.

    Its contents are drawn from `values`, or from the entry of `trials` for the trial at hand. An
    output's `tolerance` replaces that of its operation. If its rows are not contiguous, `pitch` has
    the elements from one to the next. A call writes `bytes_written` of a cache, and the same values
    each time. An input that `is_settled` was written long before the call, as a page table is.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role
    values: Distribution | None = None
    trials: Mapping[Trial, Distribution] = field(default_factory=dict, hash=False)
    tolerance: float | None = None
    pitch: int = 0
    bytes_written: int = 0
    is_settled: bool = False

    @property
    def row_pitch(self) -> int:
        return self.pitch or self.shape[-1]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes from the buffer's first element to its last."""
        gaps = self.pitch and (self.pitch - self.shape[-1]) * (math.prod(self.shape[:-1]) - 1)
        return (self.count + gaps) * ITEM_BITS[self.dtype] // 8

    @property
    def as_stored(self) -> "Buffer":
        """The buffer as memory holds it: 4-bit values lie two to a byte, the low nibble first."""
        if self.dtype in ITEM_BYTES:
            return self
        return replace(self, shape=(*self.shape[:-1], self.shape[-1] // 2), dtype="u8")

    @property
    def read_only(self) -> bool:
        return self.role in (Role.INPUT, Role.CONSTANT, Role.CACHE) and not self.bytes_written

    @property
    def is_streamed(self) -> bool:
        """In a model it comes from memory, since each layer has its own."""
        return self.role in (Role.CONSTANT, Role.CACHE)

    @property
    def may_be_read_early(self) -> bool:
        """Before griddepcontrol.wait."""
        return self.is_streamed or self.is_settled

    @property
    def is_updated(self) -> bool:
        return self.role is Role.IN_OUT or bool(self.bytes_written)

    @property
    def is_result(self) -> bool:
        return self.role is Role.OUTPUT or self.is_updated
