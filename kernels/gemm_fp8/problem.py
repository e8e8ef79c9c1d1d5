"""The Python side of problem.cuh."""

from ridgepoint.plan.launch import Argument, Pointer, require
from ridgepoint.plan.operation import Case


def sizes(case: Case) -> tuple[int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"]


def problem(case: Case, weights: str = "w") -> Argument:
    return (*map(Pointer, ("x", weights, "x_scale", "w_scale", "y")), *sizes(case))


def require_multiple(case: Case, multiple: int, *dimensions: str) -> None:
    for name in dimensions:
        require(case.shape[name] % multiple == 0, f"needs {name} to be a multiple of {multiple}")
