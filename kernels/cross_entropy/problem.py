"""The Python side of problem.cuh."""

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.case import Case
from ridgepoint.spec.parameters import Parameter

OPERANDS = ("logits", "targets", "dlosses", "losses")
TARGET_DTYPE = Parameter("i64", ("i64", "i32"), macro="RIDGEPOINT_TARGET")


def tokens(case: Case) -> int:
    return case.shape["B"] * case.shape["T"]


def gradient_name(case: Case) -> str | None:
    """The operand that the gradient is written to."""
    return {"in_place": "logits", "separate": "dlogits"}.get(str(case.options["gradient"]))


class Problem(Struct):
    logits: Pointer
    targets: Pointer
    dlosses: Pointer | None
    losses: Pointer
    vocabulary: int
    ignore_index: int
    pitch: int
    dlogits_pitch: int
    dlogits: Pointer | None


def problem(case: Case) -> Problem:
    return Problem(
        logits=Pointer("logits"),
        targets=Pointer("targets"),
        dlosses=Pointer("dlosses") if gradient_name(case) else None,
        losses=Pointer("losses"),
        vocabulary=case.shape["V"],
        ignore_index=int(case.options["ignore_index"]),
        pitch=case.pitch("logits", case.shape["V"]),
        dlogits_pitch=case.pitch("dlogits", case.shape["V"]),
        dlogits=Pointer("dlogits") if gradient_name(case) == "dlogits" else None,
    )
