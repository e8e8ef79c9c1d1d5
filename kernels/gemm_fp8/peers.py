"""The libraries to beat."""

from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import Matmul, Program
from ridgepoint.plan.operation import Case, Parameter, Params, Variant

from .problem import require_multiple

# Four times what NVIDIA recommends for Hopper, so that no algorithm is ruled out for want of it.
WORKSPACE = Buffer("workspace", (128 << 20,), "u8", Role.SCRATCH)


def cublaslt(case: Case, params: Params, card: Card) -> Program:
    require_multiple(case, 16, "K")
    fast = params["accumulation"] == "fast"
    step = Matmul("x", "w", "y", WORKSPACE.name, "x_scale", "w_scale", fast)
    return Program((step,), (WORKSPACE,), accuracy="fast" if fast else "standard")


CUBLASLT = Variant(
    "cublaslt",
    None,
    cublaslt,
    {"accumulation": Parameter("fp32", ("fp32", "fast"))},
    ({"accumulation": ["fp32", "fast"]},),
    kind="peer",
    series=("accumulation",),
    min_capability=89,
)
