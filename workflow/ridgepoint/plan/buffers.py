"""Operands and workspaces: their types, roles and the values they are given."""

import math
from dataclasses import dataclass
from enum import Enum, IntEnum

ITEM_BYTES = {
    **{"u8": 1, "e4m3": 1, "e5m2": 1, "bf16": 2, "fp16": 2},
    **{"fp32": 4, "i32": 4, "fp64": 8, "i64": 8},
}
TYPE_NAMES = {  # In PyTorch, NumPy and ml_dtypes alike.
    **{"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "bf16": "bfloat16", "fp16": "float16"},
    **{"fp32": "float32", "fp64": "float64", "u8": "uint8", "i32": "int32", "i64": "int64"},
}
# Half a step of each output type: relative to a normal number, and among the subnormal ones.
HALF_STEP = {
    "e4m3": (2.0**-4, 2.0**-10),
    "bf16": (2.0**-8, 2.0**-134),
    "fp16": (2.0**-11, 2.0**-25),
    "fp32": (2.0**-24, 2.0**-150),
}


class Role(Enum):
    INPUT = "input"
    CONSTANT = "constant"  # Weights: all that a chained kernel may read before its wait.
    OUTPUT = "output"
    IN_OUT = "in_out"  # Updated in place. Every call gets a copy that no call has touched.
    SCRATCH = "scratch"  # Poisoned before a check; anything may be left in it.
    STATE = "state"  # Zeroed once, and zero again after every call.


class Law(IntEnum):
    NORMAL = 0  # Mean a, standard deviation b.
    UNIFORM = 1  # From a to b.
    SPARSE_INTEGERS = 2  # With probability a, a whole number from 1 to b of either sign; else zero.
    POWERS_OF_TWO = 3  # With a whole exponent from a to b.
    LOG_NORMAL = 4  # The logarithm has mean a and standard deviation b.
    INDICES = 5  # From 0 to below a.
    EDGE_INDICES = 6  # Likewise, or often 0, a - 1, b, or a number outside that range.
    # Normal with deviation a, in rows that are shifted by ±b, or hold ±b, -inf or a huge mask.
    EXTREME_ROWS = 7


class Trial(Enum):
    """A set of values to check on. Times are taken on the first."""

    REAL = ""
    EXACT = "on small integers"
    EXTREME = "on extreme values"


@dataclass(frozen=True)
class Distribution:
    law: Law
    a: float
    b: float


@dataclass(frozen=True)
class Buffer:
    """A row-major array on the device.

    Inputs and constants are drawn from `values`. For the exact check they are drawn from
    `exact_values`, which must be so small and round that no sum of them is ever rounded.
    `extreme_values` are the corners of the operation's definition, which no library is held to.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role
    values: Distribution | None = None
    exact_values: Distribution | None = None
    extreme_values: Distribution | None = None

    def values_for(self, trial: Trial) -> Distribution | None:
        laws = (self.values, self.exact_values, self.extreme_values)
        return dict(zip(Trial, laws, strict=True))[trial]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.count * ITEM_BYTES[self.dtype]

    @property
    def read_only(self) -> bool:
        return self.role in (Role.INPUT, Role.CONSTANT)

    @property
    def is_result(self) -> bool:
        return self.role in (Role.OUTPUT, Role.IN_OUT)
