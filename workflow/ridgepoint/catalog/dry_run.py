"""Tries a user's Python on a small case, so that its mistakes show before anything is compiled."""

from contextlib import suppress

from ridgepoint.errors import Unsupported
from ridgepoint.spec.buffers import TYPE_NAMES, Law, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.operand import drawn_on_the_host
from ridgepoint.spec.operation import Operation

MOST_BYTES = 1 << 20
_PLAIN_LAWS = (Law.NORMAL, Law.UNIFORM, Law.INDICES, Law.WHOLE_NUMBERS)


def dry_run(operation: Operation, case: Case) -> None:
    """Raises OperationMistake. Of a larger case, only the input files are read."""
    import numpy as np

    buffers = operation.buffers(case)
    if not all(hasattr(np, TYPE_NAMES.get(buffer.dtype, "int32")) for buffer in buffers):
        import ml_dtypes  # noqa: F401  It gives NumPy the narrow types, and is slow to import.
    is_small = sum(buffer.nbytes for buffer in buffers) <= MOST_BYTES
    with suppress(Unsupported), np.errstate(all="ignore"):
        for trial in operation.trials(case):
            operation.from_files(case, trial)
            if is_small:
                operation.given_inputs(case, trial, [0])
        inputs = [buffer for buffer in buffers if buffer.role is not Role.OUTPUT]
        if not is_small or any(b.values and b.values.law not in _PLAIN_LAWS for b in inputs):
            return
        operation.work(case)
        given, rng = operation.timed_inputs(case, 0), np.random.default_rng(0)
        arrays = {}
        for buffer in inputs:
            values = given[buffer.name] if buffer.name in given else drawn_on_the_host(buffer, rng)
            values = values.astype(np.float64) if values.dtype.itemsize < 4 else values
            arrays[buffer.name] = values.astype(TYPE_NAMES.get(buffer.dtype, "int32"))
        height = next(buffer.shape[0] for buffer in buffers if buffer.is_result)
        operation.valid_results(case, arrays, range(height))
