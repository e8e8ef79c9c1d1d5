"""Makes gemm_fp8's operands and their scales from wider values."""

from typing import Any, Literal

from ridgepoint.calls import checking
from ridgepoint.calls.arrays import library_of, unwrapped
from ridgepoint.calls.caller import Caller, Choice, Plan, caller_of
from ridgepoint.calls.checking import Arrays, matrix, one_of
from ridgepoint.calls.operations import Scaling
from ridgepoint.device.context import Context
from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.catalog import load_operation
from ridgepoint.plan.launch import Argument, Int64, Launch, Memset, Pointer, Program, ceil_div

Fp8 = Literal["e4m3", "e5m2"]

CHUNK, WARPS = 128, 8  # kChunk, and the warps of a block.


def _scale_shape(name: str, arrays: Arrays, scaling: str) -> tuple[int, ...]:
    operation, depth = load_operation("gemm_fp8"), matrix(name, arrays)[1]
    one_of("scaling", scaling, operation.options["scaling"].choices)
    case = operation.case(arrays[name].rows, arrays[name].rows, depth, scaling=scaling)
    return next(o.shape for o in operation.operands(case) if o.name == f"{name}_scale")


def _plan(caller: Caller, arrays: Arrays, name: str, scaling: str) -> Plan:
    wide, scale_shape = arrays[name], _scale_shape(name, arrays, scaling)
    shape, dtype = (wide.rows, wide.shape[-1]), arrays["values"].dtype
    operands = (
        Buffer(name, shape, wide.dtype, Role.INPUT),
        Buffer("values", shape, dtype, Role.OUTPUT),
        scales := Buffer("scales", scale_shape, "fp32", Role.OUTPUT),
    )
    checking.require_operands(arrays, operands)
    pitch = scale_shape[-1]
    in_blocks = (128, pitch, 1) if name == "w" else (1, 1, pitch)
    groups = {"tensor": (1, 0, 0), "row": (1, 1, 0), "block": in_blocks}[scaling]
    job: Argument = (*(Pointer(operand.name) for operand in operands), *shape, *groups)
    grid = (ceil_div(shape[0] * ceil_div(shape[1], CHUNK), WARPS),)
    steps = (
        Memset(scales.name),
        Launch("find_largest", grid, (32 * WARPS,), (job,)),
        Launch("to_scales", (ceil_div(scales.count, 256),), (256,), (job, Int64(scales.count))),
        Launch("narrow", grid, (32 * WARPS,), (job,)),
    )
    build = caller.builds.of_source("gemm_fp8/quantise.cu", {"WIDE": wide.dtype, "NARROW": dtype})
    return Plan(operands, Program(steps), build, Choice("quantise", {}, "heuristic", "", 0))


def _quantise(context: Context, name: str, wide: Any, scaling: str, dtype: str) -> tuple[Any, Any]:
    caller, like = caller_of(context), unwrapped(wide)
    found = caller.described({name: wide})
    one_of(name, found[name].dtype, ("bf16", "fp16", "fp32"), "dtype")
    empty = library_of(type(like)).empty
    values = empty(like, found[name].shape, one_of("dtype", dtype, ("e4m3", "e5m2")))
    scales = empty(like, _scale_shape(name, found, scaling), "fp32")
    caller.call(_plan, {name: wide, "values": values, "scales": scales}, name, scaling)
    return values, scales


def quantise_weights(
    context: Context, w: Any, *, scaling: Scaling = "tensor", dtype: Fp8 = "e4m3"
) -> tuple[Any, Any]:
    """New arrays for gemm_fp8's w and w_scale. Each group's largest value becomes the type's."""
    return _quantise(context, "w", w, scaling, dtype)


def quantise_activations(
    context: Context, x: Any, *, scaling: Scaling = "tensor", dtype: Fp8 = "e4m3"
) -> tuple[Any, Any]:
    """Likewise, for x and x_scale."""
    return _quantise(context, "x", x, scaling, dtype)
