"""What an `operation.py` imports. docs/your_operations.md describes it."""

from ridgepoint.spec.buffers import Trial
from ridgepoint.spec.declarations import Function, Kernel
from ridgepoint.spec.operand import Array
from ridgepoint.spec.operation import Operation

__all__ = ["Array", "Function", "Kernel", "Operation", "Trial"]
