"""Lets one program serve a range of M.

The program is made for the range's largest M, which is given as a VaryingSize. Wherever that size
stands in a launch or in a buffer's shape, a call puts its own M. Arithmetic gives a plain number,
so tiles and schedules are those of the largest M. What must follow M exactly is `derived`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

from ridgepoint.spec.arguments import TensorMap, mapped
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.launch import Launch, round_up

# A limit of M, and the width of the ranges up to it. They end where a tile's height does, so a
# range's largest M takes no more tiles than its others.
_WIDTHS = ((1, 1), (128, 16), (256, 32), (1024, 64))
_WIDEST = 128


class VaryingSize(int):
    """Its value is that at the range's largest M, and `at(m)` is that at any other."""

    at: Callable[[int], int]

    def __new__(cls, largest: int, at: Callable[[int], int] = int) -> Self:
        size = super().__new__(cls, largest)
        size.at = at
        return size


@lru_cache(4096)
def range_of(rows: int) -> range:
    first = 1
    for limit, width in _WIDTHS:
        if rows <= limit:
            break
        first, width = limit + 1, _WIDEST
    last = round_up(rows, width)
    return range(max(first, last - width + 1), last + 1)


def derived(size: int, function: Callable[[int], int]) -> int:
    """function(size), which varies if the size does."""
    if not isinstance(size, VaryingSize):
        return function(size)
    at = size.at
    return VaryingSize(function(int(size)), function if at is int else lambda m: function(at(m)))


def sizes_at(sizes: tuple[int, ...], rows: int) -> tuple[int, ...]:
    return tuple([size.at(rows) if type(size) is VaryingSize else size for size in sizes])


def varies(sizes: tuple[int, ...]) -> bool:
    return VaryingSize in map(type, sizes)


def buffer_at(buffer: Buffer, rows: int) -> Buffer:
    return replace(buffer, shape=sizes_at(buffer.shape, rows)) if varies(buffer.shape) else buffer


def launch_at(launch: Launch, rows: int) -> Launch:
    def fixed(value: Any) -> Any:
        if isinstance(value, TensorMap):
            return replace(value, box=mapped(value.box, fixed))
        return value.at(rows) if isinstance(value, VaryingSize) else value

    grid, arguments = sizes_at(launch.grid, rows), mapped(launch.arguments, fixed)
    return replace(launch, grid=grid, arguments=arguments)
