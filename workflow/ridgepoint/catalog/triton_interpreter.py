"""With no GPU, Triton runs its kernels with NumPy. What its interpreter lacks is no fault of a
kernel's, so such a kernel is skipped."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ridgepoint.errors import Unsupported
from ridgepoint.spec.buffers import Buffer

# It does arithmetic on the bits of these types as on integers, and truncates instead of rounding.
_UNFAITHFUL_TYPES = {"bf16", "e4m3", "e5m2"}


def turn_on() -> None:
    """Must come before Triton is imported, which loading an operation in PyTorch can do. Otherwise
    Triton's own functions, such as `tl.sum`, cannot be interpreted."""
    os.environ["TRITON_INTERPRET"] = "1"


def names_triton(file: Path) -> bool:
    return b"triton" in file.read_bytes()


def prepare_for(file: Path, operands: Iterable[Buffer]) -> None:
    """Call this once the function's file is loaded."""
    if not (triton := sys.modules.get("triton")):
        return
    narrow = _UNFAITHFUL_TYPES & {operand.dtype for operand in operands}
    if narrow and names_triton(file):
        raise Unsupported(f"needs a GPU: Triton's interpreter cannot compute in {min(narrow)}")
    # The interpreter has no clock, so all configs tie, and the first is taken.
    triton.runtime.Autotuner.do_bench = staticmethod(lambda *_, **__: [0.0] * 3)


def is_at_fault(error: BaseException, file: Path) -> bool:
    """Whether this error comes from what the interpreter lacks. libdevice's functions return None
    there, which fails in any number of ways."""
    return type(error).__name__ == "InterpreterError" and (
        "NotImplementedError" in str(error) or b"libdevice" in file.read_bytes()
    )
