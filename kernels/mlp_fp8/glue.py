"""What a serving engine launches between a library's GEMMs: one Triton kernel each time.

On Hopper each uses programmatic dependent launch, and releases the next kernel as it starts.
Activations are quantised to e4m3, and the shape of `scales` says how: [K / 128, padded M] for a
scale in each 1x128, [M, 1] for one in each row, and [1] for a scale that was fixed beforehand.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

GROUP = tl.constexpr(128)
GROUPS_OF_A_PIECE = 4  # What one program takes of a row, where no scale spans that row.


@dataclass(frozen=True)
class Quantised:
    """Where a kernel puts its result. The stored scales include `weight_scale`, for a GEMM that is
    not given the scale of its weights."""

    values: Any
    scales: Any
    fixed_scale: float = 1.0
    weight_scale: Any = None

    @property
    def grouping(self) -> str:
        if self.scales.dim() == 1:
            return "fixed"
        return "row" if self.scales.shape[1] == 1 else "block"

    @property
    def arguments(self) -> tuple[Any, ...]:
        sizes = (self.values.shape[1], self.scales.stride(0))
        return self.values, self.scales, self.fixed_scale, self.weight_scale, *sizes, self.grouping


@triton.jit
def follow_previous_kernel(pdl: tl.constexpr) -> None:
    if pdl:
        tl.extra.cuda.gdc_launch_dependents()
        tl.extra.cuda.gdc_wait()


@triton.jit
def _piece(groups: tl.constexpr, items: tl.constexpr) -> tl.tensor:
    """This program's columns, as `groups` lines of so many items."""
    lines = tl.program_id(1) * groups + tl.arange(0, groups)
    return lines[:, None] * items + tl.arange(0, items)[None, :]


@triton.jit
def _quantise(
    wide: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    fixed_scale: tl.tensor,
    factor: tl.tensor,
    width: tl.tensor,
    scale_pitch: tl.tensor,
    grouping: tl.constexpr,
) -> None:
    """`wide` is this program's piece of its row, with zeros past the row's end."""
    row, columns = tl.program_id(0), _piece(wide.shape[0], GROUP)
    if grouping == "fixed":
        scale = fixed_scale
        tl.store(scales, scale * factor, row + tl.program_id(1) == 0)
    elif grouping == "row":
        scale = tl.maximum(tl.max(tl.abs(wide)), 1e-30) / 448
        tl.store(scales + row, scale * factor)
    else:
        scale = tl.maximum(tl.max(tl.abs(wide), 1, keep_dims=True), 1e-30) / 448
        group = _piece(wide.shape[0], 1)
        tl.store(scales + group * scale_pitch + row, scale * factor, group * GROUP < width)
    tl.store(values + row * width + columns, wide * (1 / scale), columns < width)


@triton.jit
def _norm(
    x: tl.tensor,
    addend: tl.tensor,
    gain: tl.tensor,
    epsilon: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    fixed_scale: tl.tensor,
    weight_scale: tl.tensor,
    width: tl.tensor,
    scale_pitch: tl.tensor,
    grouping: tl.constexpr,
    groups: tl.constexpr,
    pdl: tl.constexpr,
) -> None:
    columns = _piece(groups, GROUP)
    places, inside = tl.program_id(0) * width + columns, columns < width
    gains = tl.load(gain + columns, inside, 0.0).to(tl.float32)
    factor = 1.0 if weight_scale is None else tl.load(weight_scale)
    follow_previous_kernel(pdl)
    wide = tl.load(x + places, inside, 0.0).to(tl.float32)
    if addend is not None:
        wide += tl.load(addend + places, inside, 0.0).to(tl.float32)
        tl.store(x + places, wide, inside)
    wide *= tl.rsqrt(tl.sum(wide * wide) / width + epsilon) * gains
    _quantise(wide, values, scales, fixed_scale, factor, width, scale_pitch, grouping)


@triton.jit
def _activate(
    source: tl.tensor,
    source_pitch: tl.tensor,
    row_scales: tl.tensor,
    gated: tl.constexpr,
    values: tl.tensor,
    scales: tl.tensor,
    fixed_scale: tl.tensor,
    weight_scale: tl.tensor,
    width: tl.tensor,
    scale_pitch: tl.tensor,
    grouping: tl.constexpr,
    groups: tl.constexpr,
    pdl: tl.constexpr,
) -> None:
    parts: tl.constexpr = 2 if gated else 1
    row, columns = tl.program_id(0), _piece(groups, parts * GROUP)
    factor = 1.0 if weight_scale is None else tl.load(weight_scale)
    follow_previous_kernel(pdl)
    wide = tl.load(source + row * source_pitch + columns, columns < parts * width, 0.0)
    wide = wide.to(tl.float32)
    if row_scales is not None:
        wide *= tl.load(row_scales + row)
    if gated:
        gate, up = wide.reshape(groups, GROUP, 2).split()
        wide = gate / (1 + tl.exp(-gate)) * up
    _quantise(wide, values, scales, fixed_scale, factor, width, scale_pitch, grouping)


@triton.jit
def _finish(
    down: tl.tensor,
    row_scales: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    width: tl.tensor,
    groups: tl.constexpr,
    pdl: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0), _piece(groups, GROUP)
    places, inside = row * width + columns, columns < width
    follow_previous_kernel(pdl)
    wide = tl.load(down + places, inside, 0.0).to(tl.float32)
    if row_scales is not None:
        wide *= tl.load(row_scales + row)
    if x is not None:
        wide += tl.load(x + places, inside, 0.0).to(tl.float32)
    tl.store(y + places, wide, inside)


def uses_pdl(tensor: Any) -> bool:
    return bool(tensor.is_cuda and torch.cuda.get_device_capability(tensor.device) >= (9, 0))


def _launch(kernel: Any, result: Any, by_whole_rows: bool, *arguments: Any) -> None:
    rows, all_groups = len(result), triton.cdiv(result.shape[1], GROUP.value)
    groups = triton.next_power_of_2(all_groups) if by_whole_rows else GROUPS_OF_A_PIECE
    pdl = uses_pdl(result)
    settings = {"num_warps": min(32, max(4, groups // 2)), "launch_pdl": pdl}
    kernel[rows, triton.cdiv(all_groups, groups)](*arguments, groups, pdl, **settings)


def norm(x: Any, gain: Any, epsilon: float, to: Quantised, addend: Any = None) -> None:
    """RMSNorm of x, to which any `addend` is first added in place."""
    _launch(_norm, to.values, True, x, addend, gain, epsilon, *to.arguments)


def activate(source: Any, to: Quantised, gated: bool = True, row_scales: Any = None) -> None:
    """SwiGLU of interleaved gates and ups; or, if not `gated`, the values as they are.
    `row_scales` are those that the GEMM before left out."""
    arguments = (source, source.stride(0), row_scales, gated, *to.arguments)
    _launch(_activate, to.values, to.grouping == "row", *arguments)


def finish(down: Any, y: Any, row_scales: Any = None, x: Any = None) -> None:
    """Applies the scales and adds the residual, for a GEMM that does neither."""
    _launch(_finish, y, False, down, row_scales, x, y, y.shape[1])


def calibrated_scale(gain: Any, w_gate_up: Any, gate_up_scale: Any) -> float:
    """A fixed scale for SwiGLU's results, from a sample of normal rows. It is a power of two, with
    room for twice the sample's largest value."""
    generator = torch.Generator(gain.device).manual_seed(0)
    sample = torch.randn(16, len(gain), device=gain.device, generator=generator) * gain
    both = (sample.bfloat16() @ w_gate_up.bfloat16().T).float() * gate_up_scale
    largest = (torch.nn.functional.silu(both[:, ::2]) * both[:, 1::2]).abs().max()
    return float(2 ** (2 * largest.clamp(min=1e-30) / 448).log2().ceil())
