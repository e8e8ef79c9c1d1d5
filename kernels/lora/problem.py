"""The Python side of problem.cuh."""

from ridgepoint.plan.launch import Argument, Pointer
from ridgepoint.plan.operation import Case


def sizes(case: Case) -> tuple[int, int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"], case.shape["R"]


def stored(case: Case, depth: int, width: int) -> tuple[int, int]:
    """The shape of a factor in the case's layout."""
    return (width, depth) if case.options["layout"] == "nt" else (depth, width)


def factors(case: Case) -> dict[str, tuple[Pointer, int, int]]:
    _, n, k, r = sizes(case)
    return {"w": (Pointer("w"), k, n), "a": (Pointer("a"), k, r), "b": (Pointer("b"), r, n)}


def problem(case: Case) -> Argument:
    return (
        Pointer("x"),
        *factors(case).values(),
        Pointer("y"),
        *sizes(case),
        float(case.options["alpha"]),
    )
