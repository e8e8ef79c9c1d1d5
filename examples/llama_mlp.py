"""A decode step through Llama 3 8B's layers in FP8: ridgepoint against cuBLASLt with compiled glue.

    python examples/llama_mlp.py [results/<device>/dispatch.json]

A layer has its four GEMMs, both norms and both residuals. The queries stand in for attention's
result. It needs PyTorch for CUDA 13, a Hopper card and 6 GB of its memory.
"""

import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from ridgepoint import calls

LAYERS, BATCHES, HIDDEN, KEYS, INTERMEDIATE = 8, (16, 64), 4096, 1024, 14336
ROUNDS, REPLAYS, EPSILON = 31, 5, 1e-5


@dataclass(frozen=True)
class Linear:
    """`block_scales` repeats the one scale, as a GEMM on block-scaled activations takes it."""

    weights: torch.Tensor
    packed: calls.Packed
    scale: torch.Tensor
    block_scales: torch.Tensor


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
        self.one = torch.ones((), device=device)

    def normal(self, *shape: int, deviation: float = 1) -> torch.Tensor:
        return calls.fill_normal(self.context, torch.empty(shape, device=self.device), 0, deviation)

    def _linear(self, n: int, k: int) -> Linear:
        weights, scale = calls.quantise_weights(self.context, self.normal(n, k, deviation=k**-0.5))
        block_scales = scale.expand(-(-n // 128), -(-k // 128)).contiguous()
        return Linear(weights, calls.Packed(weights), scale.reshape(()), block_scales)

    def pytorch(self, x: torch.Tensor, fast: bool = False) -> torch.Tensor:
        """Its activations take a fixed scale, as in a calibrated model: the cheapest glue."""

        def times(x: torch.Tensor, linear: Linear) -> torch.Tensor:
            factors = (x.to(torch.float8_e4m3fn), linear.weights.T, self.one, linear.scale)
            return torch._scaled_mm(*factors, out_dtype=torch.bfloat16, use_fast_accum=fast)

        width = x.shape[1:]
        for (qkv, output, gate_up, down), gains in zip(self.layers, self.gains, strict=True):
            heads = times(functional.rms_norm(x, width, gains[0], EPSILON), qkv)
            x = x + times(heads[:, : x.shape[1]], output)
            both = times(functional.rms_norm(x, width, gains[1], EPSILON), gate_up)
            x = x + times(functional.silu(both[:, ::2]) * both[:, 1::2], down)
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

    def disagreement(self, x: torch.Tensor, chained: bool) -> float:
        ours, theirs = self.ours(x, chained).float(), self.pytorch(x).float()
        return float((ours - theirs).norm() / theirs.norm())


def captured(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    work()  # A first call prepares all that the captured ones need.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph


def microseconds(graphs: dict[str, torch.cuda.CUDAGraph]) -> dict[str, float]:
    """Medians over shuffled rounds."""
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
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> None:
    context = calls.open_context(table=sys.argv[1] if len(sys.argv) > 1 else None)
    stack = Stack(context, 0, LAYERS, HIDDEN, KEYS, INTERMEDIATE)
    compiled = torch.compile(stack.pytorch, fullgraph=True, dynamic=False)
    rows = []
    for batch in BATCHES:
        x = stack.normal(batch, HIDDEN).bfloat16()
        # The two sides round their activations to FP8 under other scales, and each layer adds that.
        apart = max(stack.disagreement(x, chained) for chained in (False, True))
        if not apart < 0.08 * LAYERS**0.5:
            sys.exit(f"At M={batch} the results differ by {apart:.1%}, which no rounding explains.")
        peers = {
            "cuBLASLt": partial(compiled, x),
            "with fast accumulation": partial(compiled, x, True),
        }
        ours = {
            "ours, row-major": partial(stack.ours, x),
            "ours, packed and chained": partial(stack.ours, x, True),
        }
        times = microseconds({name: captured(work) for name, work in (peers | ours).items()})
        best = min(times[name] for name in peers)
        cells = {name: f"{us / LAYERS:.1f} µs" for name, us in times.items()}
        cells |= {name: f"{cells[name]}, **{best / times[name]:.2f}x**" for name in ours}
        rows.append({"M": str(batch), **cells, f"apart after {LAYERS} layers": f"{apart:.1%}"})
    for line in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(line)} |")
    print(f"\nOn {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
