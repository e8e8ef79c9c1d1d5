"""Fills arrays from the context's generator, with the kernel that draws the pipeline's operands."""

import math
from typing import TypeVar

from ridgepoint.device.base import View
from ridgepoint.device.context import Context
from ridgepoint.runtime.arrays import LIBRARIES
from ridgepoint.runtime.caller import caller_of
from ridgepoint.runtime.checking import one_of, require_address, require_layout
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Distribution, Law, Role
from ridgepoint.spec.drawing import draw_argument
from ridgepoint.spec.launch import Launch, ceil_div

Array = TypeVar("Array")


def _fill(context: Context, array: Array, values: Distribution) -> Array:
    caller = caller_of(context)
    found, stream = caller.described({"array": array})["array"], caller.stream_for(array)
    dtype = one_of("array", found.dtype, ("fp32", "fp16", "bf16", "e4m3", "e5m2"), "dtype")
    require_layout("array", found)
    require_address("array", found.address, found.item_bytes)
    if not found.is_writable:
        raise ValueError("array: is read-only")
    buffer = Buffer("array", (math.prod(found.shape),), dtype, Role.OUTPUT)
    grid = (min(ceil_div(buffer.count, 1024), 8 * context.card.multiprocessors),)
    with caller.lock, context.preparing(), context.using(stream):
        if context.capture_of(stream) is not None:
            raise RuntimeError("A fill cannot be captured: every replay would repeat its values.")
        build = caller.compiler.for_source("harness/operands.cu")
        draw = draw_argument(buffer, values, *context.advance(buffer.count))
        launch = Launch(f"draw_{dtype}", grid, (256,), (Pointer(buffer.name), draw))
        context.bind(launch, build, {buffer.name: View(buffer, found.address)}, False)()
    LIBRARIES[type(array)].written(array)
    return array


def fill_normal(context: Context, array: Array, mean: float = 0, deviation: float = 1) -> Array:
    return _fill(context, array, Distribution(Law.NORMAL, mean, deviation))


def fill_uniform(context: Context, array: Array, low: float = 0, high: float = 1) -> Array:
    return _fill(context, array, Distribution(Law.UNIFORM, low, high))
