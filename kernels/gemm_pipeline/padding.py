"""Gives the kernel rows that start at multiples of 16 bytes, through padded copies where an
operand's do not."""

from collections.abc import Iterable
from dataclasses import replace

from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Role
from ridgepoint.spec.launch import Launch, Program, ceil_div, round_up

from .structs import RowCopy

THREADS = 256


def _padded(operand: Buffer) -> Buffer | None:
    """The epilogue writes eight elements at a time, so an output's rows must also end so."""
    (rows, columns), vector = operand.shape, 16 // ITEM_BYTES[operand.dtype]
    if operand.row_pitch % vector == 0 and (operand.read_only or columns % 8 == 0):
        return None
    name, pitch = f"{operand.name}_padded", round_up(columns, vector)
    shape = (rows, columns if operand.read_only else pitch)
    return Buffer(name, shape, operand.dtype, Role.SCRATCH, pitch=pitch)


def _copy(source: Buffer, to: Buffer) -> Launch:
    item, rows = ITEM_BYTES[to.dtype], to.shape[0]
    row_bytes = item * min(source.shape[1], to.shape[1])
    copy = RowCopy(
        source=Pointer(source.name),
        to=Pointer(to.name),
        source_pitch=item * source.row_pitch,
        to_pitch=item * to.row_pitch,
        rows=rows,
        row_bytes=row_bytes,
        vectors=(vectors := ceil_div(row_bytes + 15, 16)),
    )
    grid = (ceil_div(rows * vectors, THREADS),)
    return Launch("copy_rows", grid, (THREADS,), (copy,), chainable=True)


class Padding:
    """Maps the name of each operand to the buffer that the kernel is to use for it."""

    def __init__(self, operands: Iterable[Buffer]) -> None:
        self._given = {operand.name: operand for operand in operands}
        self._copies = {name: p for name, b in self._given.items() if (p := _padded(b))}

    def __getitem__(self, name: str) -> Buffer:
        return self._copies.get(name) or self._given[name]

    def copies(self, name: str) -> bool:
        return name in self._copies

    def around(self, program: Program) -> Program:
        """The program with the copies before and after its steps."""
        if not self._copies:
            return program
        pairs = [(self._given[name], padded) for name, padded in self._copies.items()]
        before = (_copy(given, padded) for given, padded in pairs if given.read_only)
        after = (_copy(padded, given) for given, padded in pairs if not given.read_only)
        return replace(
            program,
            steps=(*before, *program.steps, *after),
            buffers=(*program.buffers, *self._copies.values()),
        )
