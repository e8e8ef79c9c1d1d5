"""A matrix as FP8 values and their scales, as gemm_fp8 takes its x or its weights."""

import math

import numpy as np

from ridgepoint.api import Operation
from ridgepoint.spec.buffers import SATURATED, Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import Expected

from ..common.scales import CALIBRATION
from . import ladder
from .in_a_chain import EPSILON
from .on_chip import PAYS_ABOVE
from .problem import group_shape, is_transposed, problem, scale_shape

SPREAD = Trial("values of any size")  # A scale from the wrong group is then far out.
SPARSE = Trial("groups of zeros")


def operands(case: Case) -> tuple[Buffer, ...]:
    shape, trials = (
        tuple(case.shape.values()),
        {
            SPREAD: Distribution(Law.LOG_NORMAL, 0, 1.5),
            SPARSE: Distribution(Law.SPARSE_INTEGERS, 0.01, 100),
        },
    )
    normal = Distribution(Law.NORMAL, 0, 1)
    gain = Buffer("gain", shape[1:], str(case.options["dtype"]), Role.CONSTANT, normal)
    # It is below the scale of most groups, so that some values saturate.
    largest = SATURATED[str(case.options["out_dtype"])]
    low = Distribution(Law.UNIFORM, 2 / largest, 3 / largest)
    input_scale = Buffer("input_scale", (1,), "fp32", Role.CONSTANT, low)
    return (
        Buffer("wide", shape, str(case.options["dtype"]), Role.INPUT, normal, trials),
        *([gain] if case.options["has_norm"] else []),
        *([input_scale] if case.options["calibration"] != "none" else []),
        Buffer("values", shape, str(case.options["out_dtype"]), Role.OUTPUT),
        Buffer("scales", scale_shape(case), "fp32", Role.OUTPUT),
    )


def reference(case: Case, inputs: Arrays) -> Expected:
    p, wide = problem(case), inputs["wide"].astype(np.float64)
    if case.options["has_norm"]:
        root = np.sqrt(np.mean(wide**2, 1, keepdims=True) + np.float32(case.options["epsilon"]))
        wide = wide / root * inputs["gain"].astype(np.float64)
    padding = ((0, p.down * p.group_rows - p.rows), (0, p.across * p.group_columns - p.columns))
    groups = np.pad(wide, padding).reshape(p.down, p.group_rows, p.across, p.group_columns)
    largest = np.abs(groups).max((1, 3), keepdims=True)
    most = SATURATED[str(case.options["out_dtype"])]
    scales = np.where(largest == 0, 1, largest / most)
    if case.options["calibration"] == "fixed":
        scales = np.full_like(scales, inputs["input_scale"][0])
    elif case.options["calibration"] == "capped":
        scales = np.minimum(scales, inputs["input_scale"][0])
    values = (groups / scales).clip(-most, most)
    values = values.reshape(p.down * p.group_rows, -1)[: p.rows, : p.columns]
    scales = scales.reshape(p.down, p.across)
    scales = (scales.T if is_transposed(case) else scales).reshape(scale_shape(case))
    return {"values": (values, np.abs(values)), "scales": (scales, scales)}


def untuned(case: Case) -> list[str]:
    is_large_group = math.prod(group_shape(case)) > PAYS_ABOVE
    first = ["on_chip"] if is_large_group else ["in_a_chain"] if case.site.chained else []
    return list(dict.fromkeys([*first, "in_registers", "in_a_chain", "three_launches"]))


OPERATION = Operation(
    dimensions=["M", "K"],
    options={
        "scaling": Parameter("tensor", ("tensor", "row", "block", "channel")),
        "operand": Parameter("x", ("x", "w")),
        "dtype": Parameter("bf16", ("bf16", "fp16", "fp32"), compile_time=True),
        "out_dtype": Parameter("e4m3", ("e4m3", "e5m2"), compile_time=True),
        "has_norm": Parameter(False, (False, True)),
        "epsilon": EPSILON,
        "calibration": CALIBRATION,
    },
    operands=operands,
    flops="2 * M * K",  # Compare, and divide.
    reference=reference,
    # The scale and the quotient are each rounded. A norm adds a sum, a root and two products.
    tolerance=lambda has_norm: 2.0**-19 if has_norm else 2.0**-22,
    edge_shapes=[
        (1, 1),
        (3, 53),  # Nothing is aligned.
        (130, 136),  # Just past a block each way.
        (2, 16520),  # More of a row than a block holds.
    ],
    variants=ladder.VARIANTS,
    untuned=untuned,
)
