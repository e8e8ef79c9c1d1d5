"""The launch of attention.cu. Its operation serves only as a part of a layer, and is checked with
it."""

from dataclasses import replace

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program

from ..common.scales import SCALE_BLOCK, scale_shape
from ..paged_attention import problem as attention
from ..paged_attention import single_launch
from ..paged_attention.operation import OPERATION as ATTENTION
from .problem import attention_case, is_fp8, rotation_operands, sizes


class FusedWork(Struct):
    q_gain: Pointer | None
    k_gain: Pointer | None
    rope: Pointer
    values: Pointer | None
    scales: Pointer | None
    scales_pitch: int
    key_heads: int
    epsilon: float


def quantises(case: Case) -> bool:
    """Whether the kernel leaves its result in FP8. The columns that share a scale must then all
    belong to one key head."""
    columns = case.shape["Hq"] // case.shape["Hkv"] * case.shape["D"]
    return is_fp8(case.options) and columns % SCALE_BLOCK == 0


def _scale_shape(case: Case) -> tuple[int, ...]:
    return scale_shape(sizes(case).rows, sizes(case).q_width, "block", is_weight=False)


def _operands(case: Case) -> tuple[Buffer, ...]:
    s, dtype = sizes(case), str(case.options["dtype"])
    inputs = (Buffer("qkv", (s.rows, s.qkv_width), dtype, Role.INPUT), *rotation_operands(case))
    if not quantises(case):
        return *inputs, Buffer("y", (s.rows, s.q_width), dtype, Role.OUTPUT)
    values = Buffer("values", (s.rows, s.q_width), "e4m3", Role.OUTPUT)
    return *inputs, values, Buffer("scales", _scale_shape(case), "fp32", Role.OUTPUT)


def _program(case: Case, params: Params, card: Card) -> Program:
    attending = replace(attention_case(case), site=case.site)
    plain = single_launch.program(attending, params, card)
    has_norm, in_fp8 = case.options["head_norm"], quantises(case)
    fused = FusedWork(
        q_gain=Pointer("q_gain") if has_norm else None,
        k_gain=Pointer("k_gain") if has_norm else None,
        rope=Pointer("rope"),
        values=Pointer("values") if in_fp8 else None,
        scales=Pointer("scales") if in_fp8 else None,
        scales_pitch=_scale_shape(case)[1],
        key_heads=case.shape["Hkv"],
        epsilon=float(case.options["epsilon"]),
    )
    (launch,) = plain.steps
    assert isinstance(launch, Launch)
    problem = replace(
        attention.problem(attending),
        q=Pointer("qkv"),
        q_pitch=sizes(case).qkv_width,
        y=None if in_fp8 else Pointer("y"),
    )
    kernel = f"attention_{attention.sizes(attending).form}"
    return replace(
        plain,
        steps=(replace(launch, kernel=kernel, arguments=(problem, *launch.arguments[1:], fused)),),
    )


OPERATION = Operation(
    dimensions=ATTENTION.dimensions,
    options=ATTENTION.options,
    operands=_operands,
    variants=(
        replace(single_launch.VARIANT, source="decoder_layer/attention.cu", program=_program),
    ),
)
