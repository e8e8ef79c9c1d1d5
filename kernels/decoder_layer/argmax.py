"""Launches argmax.cu, which rp.Decoder uses to pick the next token."""

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

THREADS = 1024


def _operands(M: int, V: int, dtype: str) -> tuple[Buffer, ...]:
    return Buffer("values", (M, V), dtype, Role.INPUT), Buffer("places", (M,), "i64", Role.OUTPUT)


def _argmax(case: Case, params: Params, card: Card) -> Program:
    arguments = (Pointer("values"), Pointer("places"), case.shape["V"])
    return Program((Launch("argmax", (case.shape["M"],), (THREADS,), arguments, chainable=True),))


OPERATION = Operation(
    dimensions=["M", "V"],
    options={"dtype": Parameter("bf16", ("bf16", "fp16", "fp32"), compile_time=True)},
    operands=_operands,
    variants=(Variant("argmax", "decoder_layer/argmax.cu", _argmax),),
)
