"""The structs that cross to a kernel, held against the compiler's own layout."""

import ctypes
import struct

import pytest

from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.arguments import c_value
from ridgepoint.device.base import View
from ridgepoint.spec.arguments import U32, Int64, Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.parameters import macros


class Anywhere(dict):
    def __missing__(self, name):
        return View(Buffer(name, (1,), "u8", Role.INPUT), 0x1000)


def laid_out(argument):
    return c_value(argument, Anywhere(), lambda tensor_map, view: b"m" * 128)


def assertions(value, c_type):
    """That each named field lies where the compiler puts it."""
    yield f"static_assert(sizeof({c_type}) == {ctypes.sizeof(laid_out(value))});"
    for name, member in vars(value).items():
        place, of_member = getattr(type(laid_out(value)), name), f"decltype({c_type}::{name})"
        yield f"static_assert(offsetof({c_type}, {name}) == {place.offset});"
        yield f"static_assert(sizeof({of_member}) == {place.size});"
        if isinstance(member, Struct):
            yield from assertions(member, of_member)


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("gemm", "naive"),
        ("gemm", "tma_wgmma"),
        ("gemm", "floor_bulk"),
        ("gemm_fp8", "tma_wgmma"),
        ("gemm_w4", "naive"),
        ("mlp_fp8", "naive"),
        ("lora", "naive"),
        ("lora", "fused_wgmma"),
        ("cross_entropy", "two_passes"),
        ("cross_entropy_backward", "grid_stride"),
    ],
)
def test_each_struct_mirrors_its_header_by_name(cpu, name, variant):
    operation = load_operation(name)
    case, chosen = (
        operation.case(*[128] * len(operation.dimensions)),
        all_variants(operation)[variant],
    )
    launch = chosen.program(case, chosen.defaults, cpu.card).steps[-1]
    structs = [argument for argument in launch.arguments if isinstance(argument, Struct)]
    lines = [line for each in structs for line in assertions(each, type(each).__name__)]
    source = "\n".join((f"#include <{chosen.source}>", "#include <stddef.h>", *lines))
    defines = macros(operation.options, case.options) | chosen.macros(chosen.defaults, case.options)
    build = cpu.build_text(source, defines=defines, executor="")
    assert lines and cpu.result(build)["reason"] == ""


def test_an_unnamed_struct_is_padded_as_in_c():
    assert bytes(laid_out((1, Int64(2), 0.5))) == struct.pack("iqf0q", 1, 2, 0.5)
    with_a_map = bytes(laid_out((7, (TensorMap("w", (1, 1)),), Pointer("w"))))
    assert with_a_map == struct.pack("i60x128sQ56x", 7, b"m" * 128, 0x1000)


def test_a_struct_is_filled_by_name_and_refuses_what_would_wrap_around():
    class Pair(Struct):
        first: int
        second: U32

    assert bytes(laid_out(Pair(second=2**32 - 1, first=-1))) == b"\xff" * 8
    with pytest.raises(TypeError):
        Pair(1, 2)
    with pytest.raises(OverflowError, match="2147483648 does not fit"):
        laid_out(Pair(first=2**31, second=0))
