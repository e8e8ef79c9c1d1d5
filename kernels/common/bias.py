"""The bias that the GEMMs may add to each row of their output."""

from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import EXACT, Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.parameters import Parameter

OPTION = {"has_bias": Parameter(False, (False, True), macro="RIDGEPOINT_HAS_BIAS")}


def name(case: Case) -> str | None:
    return "bias" if case.options["has_bias"] else None


def pointer(case: Case) -> Pointer | None:
    return Pointer("bias") if case.options["has_bias"] else None


def operand(case: Case, dtype: str, deviation: float, is_exact: bool = True) -> list[Buffer]:
    """The bias, if the case has one. Give it the deviation of the product, so that neither hides an
    error in the other."""
    if not case.options["has_bias"]:
        return []
    values = Distribution(Law.NORMAL, 0, deviation)
    trials = {EXACT: Distribution(Law.SPARSE_INTEGERS, 0.75, 4)} if is_exact else {}
    return [Buffer("bias", (case.shape["N"],), dtype, Role.CONSTANT, values, trials)]
