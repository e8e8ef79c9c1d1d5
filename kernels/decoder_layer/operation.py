"""One layer of a Llama-like model in a decode step, with weights in FP8 or 4 bits. It writes the
new tokens' keys and values to a paged cache. README.md has the definition."""

from collections.abc import Callable
from typing import Any

from numpy.random import Generator

from ridgepoint.api import Operation
from ridgepoint.spec.buffers import REAL, Trial
from ridgepoint.spec.case import Case
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference
from ridgepoint.spec.variant import Variant

from ..common.scales import WEIGHT_SCALINGS
from ..gemm_w4.operation import OPERATION as GEMM_W4
from ..mlp_fp8.problem import UNROUNDED
from ..mlp_fp8.reference import TOLERANCE, unrounded_inputs
from ..paged_attention import operation as attention
from ..paged_attention import trials
from ..paged_attention.operation import OPERATION as ATTENTION
from ..quantise_fp8.in_a_chain import EPSILON
from . import peers, reference, sequences, stages
from .problem import attention_case, is_fp8, mlp_case, operands, sizes

Inputs = Callable[[Case, Generator], dict[str, Any]]


def _as_in_attention(make: Inputs) -> Inputs:
    return lambda case, rng: make(attention_case(case), rng)


def _unrounded(case: Case, rng: Generator) -> dict[str, Any]:
    given = dict(unrounded_inputs(mlp_case(case), rng))
    if not is_fp8(case.options):
        del given["w_gate_up"]
    return given | trials.shuffled(attention_case(case), rng)


def tolerance(accuracy: str) -> float:
    """A GEMM that rounds the parts of a split sum to 16 bits adds about as much noise again."""
    return TOLERANCE * (2 if accuracy == "rounded_parts" else 1)


def flops(case: Case) -> int:
    weights = sum(n * k for n, k in sizes(case).projections.values())
    return 2 * sizes(case).rows * weights + attention.flops(attention_case(case))


def bytes_read(case: Case) -> dict[str, int]:
    """The new tokens count as written, and not as read."""
    found = attention.bytes_read(attention_case(case))
    for cache in (each for each in operands(case) if each.bytes_written):
        found[cache.name] = max(0, found[cache.name] - cache.bytes_written)
    table = next(each for each in operands(case) if each.name == "rope")
    return found | {"rope": min(table.nbytes, 4 * sizes(case).rows * case.shape["D"])}


OPERATION = Operation(
    dimensions=["B", "S", "H", "I", "Hq", "Hkv", "D"],
    options={
        "format": Parameter("fp8", ("fp8", "w4"), macro="RIDGEPOINT_FORMAT"),
        "has_bias": Parameter(False, (False, True)),
        "head_norm": Parameter(False, (False, True)),
        "epsilon": EPSILON,
        "scaling": Parameter("tensor", WEIGHT_SCALINGS[:3]),
        "mlp_scaling": Parameter("same", ("same", *WEIGHT_SCALINGS)),
        **{name: GEMM_W4.options[name] for name in ("group", "zero_points", "fp16_scales")},
        **ATTENTION.options,
    },
    operands=operands,
    inputs={
        REAL: _as_in_attention(trials.shuffled),
        UNROUNDED: _unrounded,
        Trial("ragged lengths", for_peers=False): _as_in_attention(trials.ragged),
        trials.OUT_OF_RANGE: _as_in_attention(trials.out_of_range),
    },
    flops=flops,
    bytes_read=bytes_read,
    roof=lambda format: "fp8" if format == "fp8" else "fp16",
    tokens="B * queries",
    reference=reference.reference,
    device_reference=DeviceReference("decoder_layer/reference.cu", stages.reference),
    tolerance=tolerance,
    edge_shapes=[
        (1, 1, 16, 16, 1, 1, 64),
        (2, 3, 38, 54, 2, 1, 12),  # Nothing is aligned.
        (5, 65, 144, 272, 4, 2, 64),  # Just past a page, a stage and a group of scales.
        (2, 33, 32, 48, 6, 2, 128),  # A new token starts a unit of attention.
        (17, 2, 48, 32, 1, 1, 256),  # Just past a tile of x.
    ],
    variants=(
        Variant("naive", "decoder_layer/naive.cu", stages.naive, teaches=True),
        sequences.FP8_CHAIN,
        sequences.W4_CHAIN,
        *peers.PEERS,
    ),
    untuned=lambda format: [f"{format}_chain", "naive"],
)
