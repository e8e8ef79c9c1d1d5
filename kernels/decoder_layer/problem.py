"""The operands, and the cases of the operations that a layer contains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import ceil_div

from ..common.scales import scale_shape
from ..mlp_fp8 import problem as mlp
from ..mlp_fp8.problem import UNROUNDED
from ..paged_attention import problem as attention
from ..paged_attention.operation import OPERATION as ATTENTION

# FP8's noise in one half of the layer would hide a small error in the other. So this trial has
# scales of zero for down, and UNROUNDED has them for the output projection.
ATTENTION_ALONE = Trial("attention alone")
ZERO, GAINS = Distribution(Law.UNIFORM, 0, 0), Distribution(Law.UNIFORM, 0.5, 1.5)
QKV = ("w_q", "w_k", "w_v")
# What a sum of each projection is about, for inputs of 1. A head's scores are then about 2, so that
# a few keys stand out, and both halves of the layer add about as much as x holds.
SUMS = {"w_q": 2, "w_k": 1, "w_v": 1, "w_o": 3, "w_gate": 1, "w_up": 1, "w_down": 3}
MLP_NAMES = {  # Ours, for the operands of mlp_fp8.
    "gain": "mlp_gain",
    "w_gate_up": "w_gate_up",
    "gate_up_scale": "w_gate_up_scale",
    "w_down": "w_down",
    "down_scale": "w_down_scale",
}


@dataclass(frozen=True)
class Sizes:
    rows: int  # x has a row for each new token.
    hidden: int
    intermediate: int
    q_width: int
    key_width: int

    @property
    def qkv_width(self) -> int:
        return self.q_width + 2 * self.key_width

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """N and K of each."""
        h, i, q, keys = self.hidden, self.intermediate, self.q_width, self.key_width
        shapes = ((q, h), (keys, h), (keys, h), (h, q), (i, h), (i, h), (h, i))
        return dict(zip(SUMS, shapes, strict=True))


def sizes(case: Case) -> Sizes:
    b, _, hidden, intermediate, heads, key_heads, head_size = case.shape.values()
    rows = b * int(case.options["queries"])
    return Sizes(rows, hidden, intermediate, heads * head_size, key_heads * head_size)


def is_fp8(options: Params) -> bool:
    return bool(options["format"] == "fp8")


def scaling_of(weights: str, options: Params) -> str:
    """The layout of an FP8 projection's scales."""
    if weights in (*QKV, "w_o") or options["mlp_scaling"] == "same":
        return str(options["scaling"])
    return mlp.scaling_of(weights.removeprefix("w_"), options["mlp_scaling"])


def attention_case(case: Case) -> Case:
    options = {name: case.options[name] for name in ATTENTION.options}
    return ATTENTION.case(*(case.shape[name] for name in ATTENTION.dimensions), **options)


def mlp_case(case: Case) -> Case:
    """The case of `mlp_fp8` that is this layer's MLP."""
    s, scaling = sizes(case), scaling_of("w_gate_up", case.options)
    shape = {"M": s.rows, "H": s.hidden, "I": s.intermediate}
    return Case(shape, {"scaling": scaling, "calibration": "none"})


def _about(size: float) -> Distribution:
    return Distribution(Law.UNIFORM, size / 2, 1.5 * size)


def _fp8_weights(case: Case) -> Iterator[Buffer]:
    for name in (*QKV, "w_o"):
        n, k = sizes(case).projections[name]
        shape = scale_shape(n, k, scaling_of(name, case.options), is_weight=True)
        yield Buffer(name, (n, k), "e4m3", Role.CONSTANT, Distribution(Law.NORMAL, 0, 64))
        yield Buffer(
            f"{name}_scale", shape, "fp32", Role.CONSTANT, _about(SUMS[name] / (64 * math.sqrt(k)))
        )
    for each in mlp.operands(mlp_case(case)):
        if MLP_NAMES.get(each.name, "").startswith("w_"):
            yield replace(each, name=MLP_NAMES[each.name])


def _w4_weights(case: Case) -> Iterator[Buffer]:
    """The weights have no mean. One would add up over all inputs, and so would their noise."""
    nibbles = Distribution(Law.WHOLE_NUMBERS, 1, 15)
    scale_dtype = "fp16" if case.options["fp16_scales"] else str(case.options["dtype"])
    for name, (n, k) in sizes(case).projections.items():
        if k % 2:
            raise ValueError("H and I should be even, since a byte holds two weights")
        groups, scales = (
            ceil_div(k, int(case.options["group"])),
            _about(SUMS[name] / (5 * math.sqrt(k))),
        )
        yield Buffer(name, (n, k), "u4", Role.CONSTANT, nibbles)
        yield Buffer(f"{name}_scale", (n, groups), scale_dtype, Role.CONSTANT, scales)
        if case.options["zero_points"]:
            yield Buffer(f"{name}_zeros", (n, groups), "u8", Role.CONSTANT, nibbles)


def weights(case: Case) -> list[Buffer]:
    """The projections' values, scales and zero points."""
    silenced = {"w_o_scale": {UNROUNDED: ZERO}, "w_down_scale": {ATTENTION_ALONE: ZERO}}
    found = _fp8_weights(case) if is_fp8(case.options) else _w4_weights(case)
    return [replace(b, trials={**b.trials, **silenced.get(b.name, {})}) for b in found]


def rotation_operands(case: Case) -> list[Buffer]:
    """What turns Q, K and V into attention's operands. The table of cosines and sines is drawn at
    random, so that no two positions are alike."""
    attending = attention_case(case)
    s, dtype = attention.sizes(attending), str(case.options["dtype"])
    if s.head_size % 4:
        raise ValueError(f"D is {s.head_size}, and should be a multiple of 4")
    written = sizes(case).rows * sizes(case).key_width * ITEM_BYTES[s.cache_dtype]
    table, values = (s.table_width * s.page, s.head_size), Distribution(Law.UNIFORM, -1.25, 1.25)
    found = [Buffer("rope", table, "fp32", Role.INPUT, values, is_settled=True)]
    if case.options["head_norm"]:
        found += [
            Buffer(f"{n}_gain", table[1:], dtype, Role.CONSTANT, _about(SUMS[f"w_{n}"]))
            for n in "qk"
        ]
    for each in attention.operands(attending):
        if each.role is Role.CACHE:
            found.append(replace(each, bytes_written=written))
        elif each.name not in ("q", "y"):
            found.append(replace(each, is_settled=True))
    return found


def operands(case: Case) -> tuple[Buffer, ...]:
    s, dtype = sizes(case), str(case.options["dtype"])
    one_or_two, offsets = (
        {UNROUNDED: Distribution(Law.POWERS_OF_TWO, 0, 1)},
        Distribution(Law.NORMAL, 0, 0.5),
    )
    gains = (
        Buffer(f"{half}_gain", (s.hidden,), dtype, Role.CONSTANT, GAINS, one_or_two)
        for half in ("attention", "mlp")
    )
    biases = (
        Buffer(f"{name}_bias", s.projections[name][:1], dtype, Role.CONSTANT, offsets)
        for name in QKV
        if case.options["has_bias"]
    )
    return (
        Buffer("x", (s.rows, s.hidden), dtype, Role.INPUT, Distribution(Law.NORMAL, 0, 2)),
        Buffer("y", (s.rows, s.hidden), dtype, Role.OUTPUT),
        *gains,
        *weights(case),
        *biases,
        *rotation_operands(case),
    )
