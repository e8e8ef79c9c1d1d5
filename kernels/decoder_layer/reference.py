"""The reference, which rounds nothing, and a bound that knows what rounding between the stages
costs.

As in mlp_fp8, each value that a candidate may round is a source of noise, whose variance is carried
through the later stages as if all sources were independent. For the softmax that overstates it,
since the noise of a weight is also in the total that divides it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgepoint.spec.buffers import SATURATED
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.reference import Expected, Parts

from ..common.epilogue import sigmoid
from ..common.scales import dequantised
from ..gemm_w4 import operation as gemm_w4
from ..mlp_fp8.reference import DEVIATIONS, TOLERANCE, is_kept
from ..mlp_fp8.reference import ROUNDING as FP8_ROUNDING
from ..paged_attention import problem as attention
from .problem import attention_case, is_fp8

ROUNDING = 2.0**-16 / 3  # The variance of bf16's relative error. reference.cu repeats it.


@dataclass
class Noisy:
    value: np.ndarray
    variance: np.ndarray

    @classmethod
    def exact(cls, value: Any) -> "Noisy":
        return cls(np.array(value, np.float64), np.zeros(np.shape(value)))

    def __getitem__(self, index: Any) -> "Noisy":
        return Noisy(self.value[index], self.variance[index])

    def __setitem__(self, index: Any, other: "Noisy") -> None:
        self.value[index], self.variance[index] = other.value, other.variance

    def __add__(self, other: "Noisy") -> "Noisy":
        return Noisy(self.value + other.value, self.variance + other.variance)

    def __mul__(self, other: "Noisy") -> "Noisy":
        from_self = self.variance * (other.value**2 + other.variance)
        return Noisy(self.value * other.value, from_self + self.value**2 * other.variance)

    def scaled(self, factor: Any) -> "Noisy":
        return self * Noisy.exact(factor)

    def reshaped(self, *shape: int) -> "Noisy":
        return Noisy(self.value.reshape(shape), self.variance.reshape(shape))

    def sum(self, axis: int) -> "Noisy":
        return Noisy(self.value.sum(axis, keepdims=True), self.variance.sum(axis, keepdims=True))

    def rounded(self, variance: Any = ROUNDING) -> "Noisy":
        return Noisy(self.value, self.variance + variance * self.value**2)

    @property
    def parts(self) -> Parts:
        return self.value, np.abs(self.value) + DEVIATIONS / TOLERANCE * np.sqrt(self.variance)


def _silu(gate: Noisy) -> Noisy:
    """SiLU's curvature is at most a half, which counts where its slope is zero. Far from zero it
    has none."""
    share = sigmoid(gate.value)
    slope, bends = (
        share * (1 + gate.value * (1 - share)),
        np.abs(gate.value) < 16 + 8 * np.sqrt(gate.variance),
    )
    return Noisy(gate.value * share, (slope**2 + bends * gate.variance / 4) * gate.variance)


def _softmax_times(scores: Noisy, values: Noisy) -> Noisy:
    """The tokens run along the first axis."""
    weights = np.exp(scores.value - scores.value.max(0))
    noisy = Noisy(weights, weights**2 * scores.variance).rounded()
    total = noisy.sum(0)
    return (noisy * values).sum(0) * Noisy(1 / total.value, total.variance / total.value**4)


@dataclass(frozen=True)
class _Layer:
    case: Case
    inputs: Arrays

    def normalised(self, x: Noisy, gain: str) -> Noisy:
        mean = np.mean(x.value**2, -1, keepdims=True) + np.float32(self.case.options["epsilon"])
        return x.scaled(1 / np.sqrt(mean)).scaled(self.inputs[gain])

    def projected(self, x: Noisy, name: str) -> Noisy:
        """In 4 bits, the weights may be rounded as well as x."""
        inputs = self.inputs
        if is_fp8(self.case.options):
            w = dequantised(inputs[name], inputs[f"{name}_scale"])
            x = x.rounded(np.where(is_kept(x.value), ROUNDING, FP8_ROUNDING))
        else:
            ours = {"w": name, "scales": f"{name}_scale", "zeros": f"{name}_zeros"}
            matrix = {theirs: inputs[each] for theirs, each in ours.items() if each in inputs}
            w, x = (
                gemm_w4.dequantised(matrix, int(self.case.options["group"])),
                x.rounded(2 * ROUNDING),
            )
        sums = Noisy(x.value @ w.T, x.variance @ (w**2).T)
        return (sums + Noisy.exact(inputs.get(f"{name}_bias", 0))).rounded()

    def heads(self, x: Noisy, name: str, positions: np.ndarray) -> Noisy:
        """Q, K or V as [row, head, D]."""
        size = self.case.shape["D"]
        heads = self.projected(x, f"w_{name}").reshaped(len(positions), -1, size)
        if name == "v":
            return heads
        if self.case.options["head_norm"]:
            heads = self.normalised(heads, f"{name}_gain")
        cos, sin = np.split(self.inputs["rope"][positions.clip(0), None], 2, -1)
        partners = heads[..., np.roll(np.arange(size), size // 2)]
        return (
            heads.scaled(np.dstack([cos, cos])) + partners.scaled(np.dstack([-sin, sin]))
        ).rounded()

    def attention(self, x: Noisy) -> tuple[Noisy, Expected]:
        """The heads' results, and both caches."""
        attending, inputs = attention_case(self.case), self.inputs
        s, window = attention.sizes(attending), int(self.case.options["window"])
        lengths = inputs["seq_lens"].astype(np.int64).clip(0, s.table_width * s.page)
        positions = (lengths[:, None] + np.arange(-s.queries, 0)).ravel()
        sequences = np.arange(len(positions)) // s.queries
        pages = inputs["page_table"][sequences, positions.clip(0) // s.page]
        is_written = (positions >= 0) & (lengths == inputs["seq_lens"])[sequences]
        is_written &= (pages >= 0) & (pages < s.pages)
        order = (0, 1, 2, 3) if self.case.options["layout"] == "nhd" else (0, 2, 1, 3)
        slots, results, seen = (pages[is_written], positions[is_written] % s.page), {}, []
        for name in "kv":
            scale, new = (
                np.float64(inputs.get(f"{name}_scale", [1])[0]),
                self.heads(x, name, positions)[is_written],
            )
            cache = Noisy.exact(inputs[f"{name}_cache"].transpose(order))
            stored, allowed = cache.value.copy(), cache.variance.copy()
            stored[slots], allowed[slots] = new.scaled(1 / scale).parts
            most = SATURATED.get(s.cache_dtype, np.inf)
            results[f"{name}_cache"] = (
                stored.clip(-most, most).transpose(order),
                allowed.transpose(order),
            )
            seen.append(cache.scaled(scale))
            seen[-1][slots] = new.rounded(FP8_ROUNDING if s.cache_dtype == "e4m3" else 0)

        q, found = (
            self.heads(x, "q", positions),
            Noisy.exact(np.zeros((len(positions), s.heads, s.head_size))),
        )
        for row in np.flatnonzero(positions >= 0):
            tokens = np.arange(positions[row] + 1)[-window:]
            pages = inputs["page_table"][sequences[row], tokens // s.page]
            exists = ((pages >= 0) & (pages < s.pages))[:, None, None]
            k, v = (
                cache[pages.clip(0, s.pages - 1), tokens % s.page].scaled(exists)[
                    :, np.arange(s.heads) // s.group
                ]
                for cache in seen
            )
            scores = (q[row] * k).sum(-1).scaled(np.float32(attention.softmax_scale(attending)))
            found[row] = _softmax_times(scores, v)[0]
        return found.reshaped(len(positions), -1), dict(results)

    def mlp(self, x: Noisy) -> Noisy:
        if is_fp8(self.case.options):
            both = self.projected(x, "w_gate_up")
            gate, up = both[:, ::2], both[:, 1::2]
        else:
            gate, up = self.projected(x, "w_gate"), self.projected(x, "w_up")
        return self.projected(_silu(gate) * up, "w_down")


def reference(case: Case, inputs: Arrays) -> Expected:
    layer, x = _Layer(case, inputs), Noisy.exact(inputs["x"])
    heads, caches = layer.attention(layer.normalised(x, "attention_gain"))
    x = (x + layer.projected(heads, "w_o")).rounded()
    x = (x + layer.mlp(layer.normalised(x, "mlp_gain"))).rounded()
    return {"y": x.parts, **caches}
