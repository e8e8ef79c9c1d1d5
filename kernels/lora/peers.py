"""The ways to do LoRA with cuBLASLt, and for scale, its plain GEMM on merged weights."""

from dataclasses import replace
from functools import partial
from typing import Any

from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Columns, Launch, Matmul, Program, ceil_div, round_up
from ridgepoint.spec.variant import Variant

from ..common import bias
from ..common.libraries import WORKSPACE
from .problem import problem, sizes, stored

SIDE_WORKSPACE = replace(WORKSPACE, name="side_workspace")


def _matmul(
    case: Case, x: str | Columns, w: str, y: str, workspace: Buffer = WORKSPACE, **more: Any
) -> Matmul:
    return Matmul(x, w, y, workspace.name, layout=str(case.options["layout"]), **more)


def _scratch(case: Case, name: str, width: int) -> Buffer:
    return Buffer(name, (case.shape["M"], width), str(case.options["dtype"]), Role.SCRATCH)


def _new_weights(case: Case, kernel: str, width: int) -> tuple[Buffer, Launch]:
    shape = stored(case, case.shape["K"], width)
    made = Buffer("new_weights", shape, str(case.options["dtype"]), Role.CONSTANT)
    arguments = (problem(case), Pointer(made.name), width)
    return made, Launch(kernel, (ceil_div(made.count, 256),), (256,), arguments)


def three_calls(case: Case, params: Params, card: Card, beside: bool = False) -> Program:
    """The last call adds to y by itself, so there is no kernel for the sum."""
    steps = (
        _matmul(case, "x", "a", "xa", SIDE_WORKSPACE, beside=beside),
        _matmul(case, "x", "w", "y", bias=bias.name(case)),
        _matmul(case, "xa", "b", "y", alpha=case.options["alpha"], addend="y"),
    )
    return Program(steps, (WORKSPACE, SIDE_WORKSPACE, _scratch(case, "xa", case.shape["R"])))


def concatenated(case: Case, params: Params, card: Card) -> Program:
    """One GEMM on W and A side by side, and then one for B. The weights are padded, so that an
    odd rank does not spoil the large GEMM's alignment."""
    _, n, _, r = sizes(case)
    both = _scratch(case, "both", round_up(n + r, 16))
    weights, prepare = _new_weights(case, "concatenate", both.shape[1])
    xw, xa = Columns(both.name, 0, n), Columns(both.name, n, r)
    steps = (
        _matmul(case, "x", weights.name, both.name),
        _matmul(case, xa, "b", "y", alpha=case.options["alpha"], addend=xw, bias=bias.name(case)),
    )
    return Program(steps, (WORKSPACE, both, weights), (prepare,))


def merged(case: Case, params: Params, card: Card) -> Program:
    weights, prepare = _new_weights(case, "merge", case.shape["N"])
    step = _matmul(case, "x", weights.name, "y", bias=bias.name(case))
    return Program((step,), (WORKSPACE, weights), (prepare,))


PEERS = (
    Variant("cublaslt_three_calls", None, three_calls, kind="peer"),
    Variant("cublaslt_side_stream", None, partial(three_calls, beside=True), kind="peer"),
    Variant("cublaslt_concatenated", "lora/prepare.cu", concatenated, kind="peer"),
    Variant("cublaslt_merged", "lora/prepare.cu", merged, kind="reference"),
)
