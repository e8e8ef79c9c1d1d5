"""dlogits[b,t,v] += (probs[b,t,v] - [v = targets[b,t]]) dlosses[b,t], in FP32."""

import math
from typing import Any

import numpy as np

from ridgepoint.api import Operation
from ridgepoint.errors import require
from ridgepoint.spec.arguments import I64, Int64, Pointer, Struct
from ridgepoint.spec.buffers import EXACT, EXTREME, Buffer, Distribution, Law, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Arrays, Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference, Expected
from ridgepoint.spec.variant import Variant

from ..common.pytorch import TORCH, torch_program
from ..cross_entropy.problem import TARGET_DTYPE

OPERANDS = ("dlogits", "probs", "targets", "dlosses")
THREADS_PER_SM = 2048


def tokens(case: Case) -> int:
    return case.shape["B"] * case.shape["T"]


def elements(case: Case) -> int:
    return tokens(case) * case.shape["V"]


def operands(case: Case) -> tuple[Buffer, ...]:
    """As in training: rows of probs sum to about 1, and dlosses are about 1 over the number of
    tokens.

    The initial dlogits are as small as the probabilities' term, so that they hide no error in it.
    """
    rows, v = tokens(case), case.shape["V"]
    integers = {EXACT: Distribution(Law.SPARSE_INTEGERS, 0.75, 8)}
    start = Distribution(Law.NORMAL, 0, 1 / (rows * v))
    softmax = Distribution(Law.LOG_NORMAL, -math.log(v) - 2, 2)
    targets, edges = Distribution(Law.INDICES, v, 0), Distribution(Law.EDGE_INDICES, v, -100)
    dlosses = Distribution(Law.UNIFORM, 0.5 / rows, 2 / rows)
    return (
        Buffer("dlogits", (rows, v), "fp32", Role.IN_OUT, start, integers),
        Buffer("probs", (rows, v), "fp32", Role.INPUT, softmax, integers),
        Buffer(
            "targets",
            (rows,),
            str(case.options["target_dtype"]),
            Role.INPUT,
            targets,
            {EXTREME: edges},
        ),
        Buffer(
            "dlosses",
            (rows,),
            "fp32",
            Role.INPUT,
            dlosses,
            {EXACT: Distribution(Law.POWERS_OF_TWO, -2, 2)},
        ),
    )


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    old, probs, targets, dlosses = (inputs[name][rows.start : rows.stop] for name in OPERANDS)
    hot = (np.arange(case.shape["V"]) == targets[:, None]).astype(np.float64)
    dlosses = dlosses[:, None]
    return {
        "dlogits": (
            old + (probs - hot) * dlosses,
            np.abs(old) + (np.abs(probs) + hot) * np.abs(dlosses),
        )
    }


class Problem(Struct):
    dlogits: Pointer
    probs: Pointer
    targets: Pointer
    dlosses: Pointer
    count: I64
    vocabulary: int
    dlogits_pitch: int
    probs_pitch: int


def problem(case: Case) -> Problem:
    return Problem(
        dlogits=Pointer("dlogits"),
        probs=Pointer("probs"),
        targets=Pointer("targets"),
        dlosses=Pointer("dlosses"),
        count=elements(case),
        vocabulary=case.shape["V"],
        dlogits_pitch=case.pitch("dlogits", case.shape["V"]),
        probs_pitch=case.pitch("probs", case.shape["V"]),
    )


def reference_launch(case: Case, rows: range) -> Launch:
    count, results = (
        len(rows) * case.shape["V"],
        (Pointer("dlogits_value"), Pointer("dlogits_magnitude")),
    )
    return Launch(
        "reference",
        (ceil_div(count, 256),),
        (256,),
        (problem(case), Int64(rows.start), count, *results),
    )


def thread_per_element(case: Case, params: Params, card: Card) -> Program:
    threads = params["block_size"]
    grid = (ceil_div(elements(case), threads),)
    return Program((Launch("thread_per_element", grid, (threads,), (problem(case),)),))


def grid_stride(case: Case, params: Params, card: Card) -> Program:
    threads = params["block_size"]
    cap = params["waves"] * card.multiprocessors * ceil_div(THREADS_PER_SM, threads)
    grid = (min(cap, ceil_div(elements(case), threads)),)
    return Program((Launch("grid_stride", grid, (threads,), (problem(case),)),))


def flat_vectors(case: Case, params: Params, card: Card) -> Program:
    require(not case.pitches, "needs contiguous arrays")
    threads, pieces = params["block_size"], params["pieces"]
    grid = (ceil_div(elements(case), 4 * pieces * threads),)
    arguments = (problem(case), params["cache_hint"] == "evict_first")
    return Program((Launch(f"flat_vectors_{pieces}", grid, (threads,), arguments, chainable=True),))


def in_pytorch(dlogits: Any, probs: Any, targets: Any, dlosses: Any) -> None:
    """One pass over the matrices, and then one element of each row."""
    dlogits.addcmul_(probs, dlosses[:, None])
    dlogits.scatter_add_(1, targets.long()[:, None], -dlosses[:, None])


def _variant(program: Any, sweep: dict[str, Any], **parameters: Parameter) -> Variant:
    name, block_size = program.__name__, Parameter(256, minimum=1)
    return Variant(
        name,
        f"cross_entropy_backward/{name}.cu",
        program,
        {"block_size": block_size} | parameters,
        (sweep,),
        teaches=program is not flat_vectors,
    )


OPERATION = Operation(
    dimensions=["B", "T", "V"],
    options={"target_dtype": TARGET_DTYPE},
    operands=operands,
    flops=lambda case: 2 * elements(case),
    roof="fp32",
    reference=reference,
    device_reference=DeviceReference("cross_entropy_backward/reference.cu", reference_launch),
    tolerance=2.0**-22,  # Four roundings.
    tokens=tokens,
    untuned=["flat_vectors", "grid_stride"],
    edge_shapes=[
        (1, 1, 1),
        (3, 11, 1),  # A piece spans four rows.
        (2, 15, 3),
        (4, 8, 64),  # Everything is aligned.
        (1, 7, 1283),  # Nothing is, and a small card's grid has to stride.
    ],
    variants=(
        _variant(thread_per_element, {"block_size": [32, 64, 128, 256, 512, 1024]}),
        _variant(
            grid_stride, {"block_size": [256, 1024], "waves": [1, 8]}, waves=Parameter(1, minimum=1)
        ),
        _variant(
            flat_vectors,
            {
                "block_size": [128, 256, 512],
                "pieces": [1, 2, 4],
                "cache_hint": ["none", "evict_first"],
            },
            pieces=Parameter(2, (1, 2, 4)),
            cache_hint=Parameter("none", ("none", "evict_first")),
        ),
        Variant(
            "pytorch",
            None,
            lambda *_: torch_program(in_pytorch, *OPERANDS),
            kind="peer",
            package=TORCH,
        ),
    ),
)
