"""gemm_w4's packed layout in PyTorch: what `pack_weights` of kernels/gemm_w4/fragments.cuh writes.

The packed array has an entry for each step of K and each strip of 16 weight rows, and some spare
ones. An entry holds that strip's weights, then its scales, and then any zero points.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from ridgepoint.calls.four_bit_weights import nibbles
from ridgepoint.spec.launch import ceil_div
from ridgepoint.torch.tensors import row_chunks
from ridgepoint_kernels.gemm_pipeline.pipeline import STRIP_ROWS, packed_shape
from ridgepoint_kernels.gemm_w4.tma_wgmma import STEP_DEPTH, gemm_with

# A row-major strip and step have the axes: half of the strip, row; box, slice, half of the slice,
# lane of a quad, and pair. The registers of wgmma's first operand want them in another order.
_WEIGHT_AXES, _WEIGHT_ORDER = (2, 4, 2, 4, 2), (3, 0, 4, 2, 7, 5, 8, 6, 1)
_GROUP_ORDER = (3, 0, 4, 2, 1)
_WEIGHT_BYTES = STRIP_ROWS * STEP_DEPTH // 2


@dataclass(frozen=True)
class Fragments:
    """The layout of weights with n rows of k."""

    n: int
    k: int
    group: int
    zero_points: bool

    @property
    def shape(self) -> tuple[int, ...]:
        options = {"dtype": "bf16", "group": self.group, "zero_points": self.zero_points}
        return packed_shape(gemm_with(1, self.n, self.k, options))

    def _part(self, packed: Tensor, first: int, count: int) -> Tensor:
        steps, strips = ceil_div(self.k, STEP_DEPTH), ceil_div(self.n, STRIP_ROWS)
        return packed[: steps * strips].view(steps, strips, -1)[..., first : first + count]

    @property
    def _groups(self) -> int:
        """The groups of a strip of weights in one step."""
        return STRIP_ROWS * STEP_DEPTH // self.group

    def scales(self, packed: Tensor, dtype: torch.dtype) -> Tensor:
        return self._part(packed, _WEIGHT_BYTES, 2 * self._groups).view(dtype)

    def zeros(self, packed: Tensor) -> Tensor:
        return self._part(packed, _WEIGHT_BYTES + 2 * self._groups, self._groups)

    def _axes(self, within_a_step: tuple[int, ...]) -> tuple[int, ...]:
        return ceil_div(self.n, STRIP_ROWS), 2, 8, ceil_div(self.k, STEP_DEPTH), *within_a_step

    def _arranged(self, matrix: Tensor, axes: tuple[int, ...], order: tuple[int, ...]) -> Tensor:
        axes = self._axes(axes)
        padding = (0, math.prod(axes[3:]) - matrix.shape[1], 0, math.prod(axes[:3]) - self.n)
        return functional.pad(matrix, padding).reshape(axes).permute(order).flatten(2)

    def _row_major(self, part: Tensor, axes: tuple[int, ...], order: tuple[int, ...]) -> Tensor:
        axes = self._axes(axes)
        arranged = part.reshape([axes[axis] for axis in order])
        return arranged.movedim(tuple(range(len(axes))), order).reshape(math.prod(axes[:3]), -1)[
            : self.n
        ]

    def write(
        self, packed: Tensor, first_row: int, w: Tensor, scales: Tensor, zeros: Tensor | None
    ) -> None:
        """Some rows, from the start of a strip on."""
        for rows in row_chunks(w):
            chunk, by_group = (
                replace(self, n=len(w[rows])),
                ((STEP_DEPTH // self.group,), _GROUP_ORDER),
            )
            first = (first_row + rows.start) // STRIP_ROWS
            strips = slice(None), slice(first, first + ceil_div(chunk.n, STRIP_ROWS))
            bits = chunk._arranged(nibbles(torch, w[rows]), _WEIGHT_AXES, _WEIGHT_ORDER)
            self._part(packed, 0, _WEIGHT_BYTES)[strips] = bits[..., ::2] | bits[..., 1::2] << 4
            self.scales(packed, scales.dtype)[strips] = chunk._arranged(scales[rows], *by_group)
            if zeros is not None:
                self.zeros(packed)[strips] = chunk._arranged(zeros[rows] & 15, *by_group)

    def pack(self, w: Tensor, scales: Tensor, zeros: Tensor | None) -> Tensor:
        packed = w.new_zeros(self.shape)
        self.write(packed, 0, w, scales, zeros)
        return packed

    def unpack(self, packed: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor | None]:
        def by_group(part: Tensor) -> Tensor:
            found = self._row_major(part, (STEP_DEPTH // self.group,), _GROUP_ORDER)
            return found[:, : ceil_div(self.k, self.group)].contiguous()

        pairs = self._part(packed, 0, _WEIGHT_BYTES)
        bits = self._row_major(
            torch.stack([pairs & 15, pairs >> 4], 3), _WEIGHT_AXES, _WEIGHT_ORDER
        )
        w = bits[:, : self.k : 2] | bits[:, 1 : self.k : 2] << 4
        return (
            w,
            by_group(self.scales(packed, dtype)),
            by_group(self.zeros(packed)) if self.zero_points else None,
        )
