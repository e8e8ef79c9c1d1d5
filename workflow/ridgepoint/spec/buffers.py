"""Operands and workspaces: their types, roles and the values they are given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum

ITEM_BITS = {
    "u4": 4,
    "u8": 8,
    "e4m3": 8,
    "e5m2": 8,
    "bf16": 16,
    "fp16": 16,
    "fp32": 32,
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
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
}
# Half an ulp of each output type: relative for normal numbers, and absolute for subnormal ones.
HALF_ULP = {
    "e4m3": (2.0**-4, 2.0**-10),
    "bf16": (2.0**-8, 2.0**-134),
    "fp16": (2.0**-11, 2.0**-25),
    "fp32": (2.0**-24, 2.0**-150),
}

# The least value that each output type cannot hold.
OVERFLOW = {
    "e4m3": 464.0,
    "bf16": 2.0**128 - 2.0**119,
    "fp16": 65520.0,
    "fp32": 2.0**128 - 2.0**103,
}


class Role(Enum):
    INPUT = "input"
    CONSTANT = "constant"  # Weights. Only these may be read before griddepcontrol.wait.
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
    output's `tolerance` replaces that of its operation.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role
    values: Distribution | None = None
    trials: Mapping[Trial, Distribution] = field(default_factory=dict, hash=False)
    tolerance: float | None = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.count * ITEM_BITS[self.dtype] // 8

    @property
    def as_stored(self) -> "Buffer":
        """The buffer as memory holds it: 4-bit values lie two to a byte, the low nibble first."""
        if self.dtype in ITEM_BYTES:
            return self
        return replace(self, shape=(*self.shape[:-1], self.shape[-1] // 2), dtype="u8")

    @property
    def read_only(self) -> bool:
        return self.role in (Role.INPUT, Role.CONSTANT)

    @property
    def is_result(self) -> bool:
        return self.role in (Role.OUTPUT, Role.IN_OUT)
