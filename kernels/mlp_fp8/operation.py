"""y = x + down(SwiGLU(gate and up(RMSNorm(x)))): the MLP of a decoder layer, with FP8 weights and
activations that are quantised on the fly."""

from typing import Any

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Argument, Pointer
from ridgepoint.spec.buffers import REAL, Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference
from ridgepoint.spec.variant import Variant

from ..common.scales import CALIBRATION, WEIGHT_SCALINGS
from ..quantise_fp8.in_a_chain import EPSILON
from . import peers, reference, sequences
from .problem import UNROUNDED, operands, problem, sizes

THREADS = 256


def naive(case: Case, params: Params, card: Card) -> Program:
    m, h, i = sizes(case)

    def launch(kernel: str, threads: int, *names: str) -> Launch:
        arguments: tuple[Argument, ...] = (problem(case), *map(Pointer, names))
        return Launch(kernel, (ceil_div(threads, THREADS),), (THREADS,), arguments)

    steps = (
        launch("norm_and_quantise", m, "normal", "scales"),
        launch("gate_and_up", m * i, "normal", "scales", "wide"),
        launch("quantise", m, "wide", "inner", "scales"),
        launch("down", m * h, "inner", "scales"),
    )
    scratch = (
        Buffer("normal", (m, h), "e4m3", Role.SCRATCH),
        Buffer("wide", (m, i), "fp32", Role.SCRATCH),
        Buffer("inner", (m, i), "e4m3", Role.SCRATCH),
        Buffer("scales", (m,), "fp32", Role.SCRATCH),
    )
    return Program(steps, scratch)


def untuned(case: Case) -> list[Any]:
    is_packed = {"w_gate_up", "w_down"} <= set(case.site.packed)
    return [("chain", {"weights": "packed" if is_packed else "row_major"}), "naive"]


OPERATION = Operation(
    dimensions=["M", "H", "I"],
    options={
        "scaling": Parameter("tensor", WEIGHT_SCALINGS),
        "has_residual": Parameter(True, (True, False), macro="RIDGEPOINT_HAS_RESIDUAL"),
        "epsilon": EPSILON,
        "calibration": CALIBRATION,
    },
    operands=operands,
    inputs={REAL: lambda: {}, UNROUNDED: reference.unrounded_inputs},
    flops="6 * M * H * I",
    roof="fp8",
    tokens="M",
    reference=reference.reference,
    device_reference=DeviceReference("mlp_fp8/reference.cu", reference.reference_launch),
    tolerance=reference.TOLERANCE,
    edge_shapes=[
        (1, 1, 1),
        (3, 37, 53),  # Nothing is aligned.
        (1, 16, 16),  # The smallest that the pipeline takes.
        (17, 144, 400),  # Just past a tile, a stage and a group of scales.
        (130, 48, 144),  # Two tiles of x.
    ],
    variants=(
        Variant("naive", "mlp_fp8/naive.cu", naive, teaches=True),
        *sequences.VARIANTS,
        *peers.PEERS,
    ),
    untuned=untuned,
)
