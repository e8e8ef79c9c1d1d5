"""A decode step through Llama 3 8B's layers in FP8: ridgepoint against the best libraries.

    python examples/llama_mlp.py [results/<device>/dispatch.json]

A layer has its four GEMMs, both norms and both residuals. The queries stand in for attention's
result. The libraries get a serving engine's glue: one launch before each GEMM, with programmatic
dependent launch. cuBLASLt also races with torch.compile's glue. It needs PyTorch for CUDA 13, a
Hopper card and 6 GB of its memory. DeepGEMM races where it is installed.
"""

import operator
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn import functional

from ridgepoint import calls
from ridgepoint_kernels.gemm_fp8.peers import deepgemm_multiply
from ridgepoint_kernels.mlp_fp8 import glue

LAYERS, BATCHES, HIDDEN, KEYS, INTERMEDIATE = 8, (16, 64), 4096, 1024, 14336
ROUNDS, REPLAYS, EPSILON = 31, 5, 1e-5


@dataclass(frozen=True)
class Linear:
    """`block_scales` repeats the one scale, as a GEMM on block-scaled activations takes it."""

    weights: torch.Tensor
    packed: calls.Packed
    scale: torch.Tensor
    block_scales: torch.Tensor
    one: torch.Tensor


def cublaslt(x: glue.Quantised, linear: Linear, fast: bool = False) -> torch.Tensor:
    factors = (x.values, linear.weights.T, x.scales, linear.scale)
    return torch._scaled_mm(*factors, out_dtype=torch.bfloat16, use_fast_accum=fast)


def in_fp32(x: torch.Tensor, linear: Linear) -> torch.Tensor:
    """The definition, which rounds no activation."""
    return x @ linear.weights.float().T * linear.scale


def cast_for_cublaslt(x: torch.Tensor, linear: Linear) -> torch.Tensor:
    return cublaslt(glue.Quantised(x.to(torch.float8_e4m3fn), linear.one), linear, fast=True)


def deepgemm(x: glue.Quantised, linear: Linear) -> torch.Tensor:
    import deep_gemm

    deep_gemm.set_pdl(True)
    y = x.values.new_empty(len(x.values), len(linear.weights), dtype=torch.bfloat16)
    deepgemm_multiply(x.values, x.scales, linear.weights, linear.block_scales, y)
    return y


class Stack:
    def __init__(
        self, context: calls.Context, device: int | str, layers: int, *widths: int
    ) -> None:
        self.context, self.device = context, device
        hidden, keys, inner = widths
        shapes = (
            (hidden + 2 * keys, hidden),
            (hidden, hidden),
            (2 * inner, hidden),
            (hidden, inner),
        )
        self.layers = [[self._linear(*shape) for shape in shapes] for _ in range(layers)]
        self.gains = [
            [self.normal(hidden).bfloat16() / 8 + 1 for _ in range(2)] for _ in self.layers
        ]
        self.packed_gains = [list(map(calls.Packed, gains)) for gains in self.gains]

    def normal(self, *shape: int, deviation: float = 1) -> torch.Tensor:
        return calls.fill_normal(self.context, torch.empty(shape, device=self.device), 0, deviation)

    def _linear(self, n: int, k: int) -> Linear:
        weights, scale = calls.quantise_weights(self.context, self.normal(n, k, deviation=k**-0.5))
        block_scales = scale.expand(-(-n // 128), -(-k // 128)).contiguous()
        return Linear(
            weights, calls.Packed(weights), scale.reshape(()), block_scales, scale.new_ones(())
        )

    def pytorch(self, x: torch.Tensor, times: Callable[..., torch.Tensor]) -> torch.Tensor:
        width = x.shape[1:]
        for (qkv, output, gate_up, down), gains in zip(self.layers, self.gains, strict=True):
            heads = times(functional.rms_norm(x, width, gains[0].to(x.dtype), EPSILON), qkv)
            x = x + times(heads[:, : x.shape[1]], output)
            both = times(functional.rms_norm(x, width, gains[1].to(x.dtype), EPSILON), gate_up)
            x = x + times(functional.silu(both[:, ::2]) * both[:, 1::2], down)
        return x

    def library(self, x: torch.Tensor, multiply: Callable[..., torch.Tensor]) -> torch.Tensor:
        """Each residual is added by the norm after it. cuBLASLt's activations take a fixed scale,
        as in a calibrated model, and DeepGEMM's a scale for each 1x128."""

        def times(linear: Linear, quantise: Callable[[glue.Quantised], None]) -> torch.Tensor:
            rows, k = len(x), linear.weights.shape[1]
            scale_shape = (k // 128, -(-rows // 4) * 4) if multiply is deepgemm else (1,)
            scales = linear.scale.new_empty(scale_shape)
            quantise(activations := glue.Quantised(linear.weights.new_empty(rows, k), scales))
            return multiply(activations, linear)

        x, down_result = x.clone(), None
        for (qkv, output, gate_up, down), gains in zip(self.layers, self.gains, strict=True):
            heads = times(qkv, partial(glue.norm, x, gains[0], EPSILON, addend=down_result))
            attended = times(output, partial(glue.activate, heads, gated=False))
            both = times(gate_up, partial(glue.norm, x, gains[1], EPSILON, addend=attended))
            down_result = times(down, partial(glue.activate, both))
        glue.finish(down_result, x, x=x)
        return x

    def ours(self, x: torch.Tensor, chained: bool = False) -> torch.Tensor:
        """Its activations are scaled on the fly. A chain also packs the weights."""
        context = self.context
        all_gains: Any = self.packed_gains if chained else self.gains

        def held(linear: Linear) -> Any:
            return linear.packed if chained else linear.weights

        def times(x: torch.Tensor, linear: Linear, gain: Any = None, residual: Any = None) -> Any:
            values, scales = calls.quantise_activations(
                context, x, scaling="block", gain=gain, epsilon=EPSILON, chained=chained
            )
            y = x.new_empty(len(x), len(linear.weights))
            operands = (values, held(linear), scales, linear.block_scales, y)
            opt_ins: Any = {"chained": chained, "follows_quantiser": True}
            return calls.gemm_fp8(context, *operands, scaling="block", residual=residual, **opt_ins)

        for (qkv, output, gate_up, down), gains in zip(self.layers, all_gains, strict=True):
            x = times(times(x, qkv, gains[0])[:, : x.shape[1]], output, residual=x)
            weights = (held(gate_up), gate_up.scale, held(down), down.scale)
            y = torch.empty_like(x)
            x = calls.mlp_fp8(context, x, gains[1], *weights, y, epsilon=EPSILON, chained=chained)
        return x

    def disagreement(self, x: torch.Tensor, result: torch.Tensor) -> float:
        wanted = self.pytorch(x.float(), in_fp32)
        return float((result - wanted).norm() / wanted.norm())


def captured(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    work()  # A first call prepares all that the captured ones need.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph


def microseconds(graphs: dict[str, torch.cuda.CUDAGraph]) -> dict[str, list[float]]:
    """A sample of each graph from each of the shuffled rounds."""
    samples: dict[str, list[float]] = {name: [] for name in graphs}
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(ROUNDS):
        for name in random.sample(list(graphs), len(graphs)):
            graphs[name].replay()
            start.record()
            for _ in range(REPLAYS):
                graphs[name].replay()
            end.record()
            end.synchronize()
            samples[name].append(1000 * start.elapsed_time(end) / REPLAYS)
    return samples


def main() -> None:
    context = calls.open_context(table=sys.argv[1] if len(sys.argv) > 1 else None)
    stack = Stack(context, 0, LAYERS, HIDDEN, KEYS, INTERMEDIATE)
    compiled = torch.compile(stack.pytorch, fullgraph=True, dynamic=False)
    rows = []
    for batch in BATCHES:
        x = stack.normal(batch, HIDDEN).bfloat16()
        libraries: dict[str, Callable[..., torch.Tensor]] = {
            "cuBLASLt": cublaslt,
            "with fast accumulation": partial(cublaslt, fast=True),
        }
        if find_spec("deep_gemm"):
            libraries["DeepGEMM"] = deepgemm
        peers = {name: partial(stack.library, x, each) for name, each in libraries.items()}
        peers["fast, glue compiled"] = partial(compiled, x, cast_for_cublaslt)
        ours = {
            "ours, row-major": partial(stack.ours, x),
            "ours, packed and chained": partial(stack.ours, x, True),
        }
        errors = {name: stack.disagreement(x, work()) for name, work in (peers | ours).items()}
        for name, error in errors.items():
            if not error < 0.06 * LAYERS**0.5:  # Each layer rounds its activations to FP8.
                sys.exit(f"At M={batch}, {name} is off by {error:.1%}, which no rounding explains.")
        samples = microseconds({name: captured(work) for name, work in (peers | ours).items()})
        times = {name: statistics.median(each) for name, each in samples.items()}
        best = min(peers, key=times.__getitem__)
        cells = {name: f"{us / LAYERS:.1f} µs" for name, us in times.items()}
        for name in ours:
            speedup = statistics.median(map(operator.truediv, samples[best], samples[name]))
            cells[name] += f", **{speedup:.2f}x**"
        spread = f"{min(errors.values()):.1%} to {max(errors.values()):.1%}"
        rows.append({"M": str(batch), **cells, f"off FP32 after {LAYERS} layers": spread})
    for line in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(line)} |")
    print(f"\nOn {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
