"""Operands and workspaces: their types, roles and the values they are given."""

import math
from dataclasses import dataclass
from enum import Enum, IntEnum

ITEM_BYTES = {"u8": 1, "e4m3": 1, "e5m2": 1, "bf16": 2, "fp16": 2, "fp32": 4, "fp64": 8}


class Role(Enum):
    INPUT = "input"
    CONSTANT = "constant"  # Weights: all that a chained kernel may read before its wait.
    OUTPUT = "output"
    SCRATCH = "scratch"  # Poisoned before a check; anything may be left in it.
    STATE = "state"  # Zeroed once, and zero again after every call.


class Law(IntEnum):
    NORMAL = 0  # Mean a, standard deviation b.
    UNIFORM = 1  # From a to b.
    SPARSE_INTEGERS = 2  # With probability a, a whole number from 1 to b of either sign; else zero.
    POWERS_OF_TWO = 3  # With a whole exponent from a to b.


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
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role
    values: Distribution | None = None
    exact_values: Distribution | None = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.count * ITEM_BYTES[self.dtype]

    @property
    def read_only(self) -> bool:
        return self.role in (Role.INPUT, Role.CONSTANT)
