"""What an `operation.py` of your own imports. docs/own_kernels.md describes it."""

from ridgepoint.plan.declared import Function, Kernel
from ridgepoint.plan.own_operation import Array, Operation

__all__ = ["Array", "Function", "Kernel", "Operation"]
