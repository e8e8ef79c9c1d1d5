"""The Python side of problem.cuh."""

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.case import Case

OPERANDS = ("logits", "targets", "dlosses", "losses")


def tokens(case: Case) -> int:
    return case.shape["B"] * case.shape["T"]


class Problem(Struct):
    logits: Pointer
    targets: Pointer
    dlosses: Pointer
    losses: Pointer
    vocabulary: int
    ignore_index: int


def problem(case: Case) -> Problem:
    return Problem(
        logits=Pointer("logits"),
        targets=Pointer("targets"),
        dlosses=Pointer("dlosses"),
        losses=Pointer("losses"),
        vocabulary=case.shape["V"],
        ignore_index=int(case.options["ignore_index"]),
    )
