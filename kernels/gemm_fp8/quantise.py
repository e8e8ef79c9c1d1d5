"""Makes gemm_fp8's operands and their scales from wider values."""

from typing import Any, Literal

from ridgepoint.calls import checking
from ridgepoint.calls.arrays import library_of, unwrapped
from ridgepoint.calls.caller import Caller, Choice, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, matrix, one_of
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context
from ridgepoint.spec.arguments import Int64, Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import Launch, Memset, Program, ceil_div

from .call import Scaling

Fp8 = Literal["e4m3", "e5m2"]

CHUNK, WARPS = 128, 8  # kChunk, and the warps of a block.


class Arguments(Struct):
    wide: Pointer
    values: Pointer
    scales: Pointer
    rows: int
    columns: int
    group_rows: int
    row_stride: int
    chunk_stride: int


def _scale_shape(name: str, arrays: DescribedArrays, scaling: str) -> tuple[int, ...]:
    operation, depth = load_operation("gemm_fp8"), matrix(name, arrays)[1]
    one_of("scaling", scaling, operation.options["scaling"].choices)
    case = operation.case(arrays[name].rows, arrays[name].rows, depth, scaling=scaling)
    return next(o.shape for o in operation.buffers(case) if o.name == f"{name}_scale")


def _resolve(caller: Caller, arrays: DescribedArrays, name: str, scaling: str) -> ResolvedCall:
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
    group_rows, row_stride, chunk_stride = {
        "tensor": (1, 0, 0),
        "row": (1, 1, 0),
        "block": in_blocks,
    }[scaling]
    arguments = Arguments(
        wide=Pointer(name),
        values=Pointer("values"),
        scales=Pointer("scales"),
        rows=shape[0],
        columns=shape[1],
        group_rows=group_rows,
        row_stride=row_stride,
        chunk_stride=chunk_stride,
    )
    grid = (ceil_div(shape[0] * ceil_div(shape[1], CHUNK), WARPS),)
    steps = (
        Memset(scales.name),
        Launch("find_largest", grid, (32 * WARPS,), (arguments,)),
        Launch(
            "to_scales", (ceil_div(scales.count, 256),), (256,), (arguments, Int64(scales.count))
        ),
        Launch("narrow", grid, (32 * WARPS,), (arguments,)),
    )
    build = caller.builds.of_source("gemm_fp8/quantise.cu", {"WIDE": wide.dtype, "NARROW": dtype})
    return ResolvedCall(operands, Program(steps), build, Choice("quantise", {}, "heuristic", "", 0))


def _quantise(context: Context, name: str, wide: Any, scaling: str, dtype: str) -> tuple[Any, Any]:
    caller, like = caller_of(context), unwrapped(wide)
    found = caller.described({name: wide})
    one_of(name, found[name].dtype, ("bf16", "fp16", "fp32"), "dtype")
    empty = library_of(type(like)).empty
    values = empty(like, found[name].shape, one_of("dtype", dtype, ("e4m3", "e5m2")))
    scales = empty(like, _scale_shape(name, found, scaling), "fp32")
    caller.call(_resolve, {name: wide, "values": values, "scales": scales}, name, scaling)
    return values, scales


def quantise_weights(
    context: Context, w: Any, *, scaling: Scaling = "tensor", dtype: Fp8 = "e4m3"
) -> tuple[Any, Any]:
    """Returns new arrays for gemm_fp8's w and w_scale. Each group's largest magnitude is scaled
    to the type's largest value."""
    return _quantise(context, "w", w, scaling, dtype)


def quantise_activations(
    context: Context, x: Any, *, scaling: Scaling = "tensor", dtype: Fp8 = "e4m3"
) -> tuple[Any, Any]:
    """Returns new arrays for gemm_fp8's x and x_scale, as quantise_weights does for w."""
    return _quantise(context, "x", x, scaling, dtype)
