"""The Python side of problem.cuh."""

from ridgepoint.plan.launch import Argument, Pointer
from ridgepoint.plan.operation import Case

OPERANDS = ("logits", "targets", "dlosses", "losses")


def tokens(case: Case) -> int:
    return case.shape["B"] * case.shape["T"]


def problem(case: Case) -> Argument:
    return (*map(Pointer, OPERANDS), case.shape["V"], int(case.options["ignore_index"]))
