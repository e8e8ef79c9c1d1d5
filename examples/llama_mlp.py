"""A decode step through Llama 3 8B's MLP layers in FP8: ridgepoint against torch._scaled_mm.

    python examples/llama_mlp.py [results/<device>/dispatch.json]

It needs PyTorch for CUDA 13, a Hopper card and 4 GB of its memory.
"""

import random
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ridgepoint import calls

LAYERS, BATCH, HIDDEN, INTERMEDIATE = 8, 16, 4096, 14336
ROUNDS, REPLAYS = 31, 5


@dataclass(frozen=True)
class Linear:
    weights: torch.Tensor
    packed: calls.Packed
    scale: torch.Tensor


Multiply = Callable[[torch.Tensor, Linear], torch.Tensor]


class Stack:
    """Activations are of size 1, so they take a fixed scale, as in a calibrated model."""

    def __init__(
        self, context: calls.Context, device: int | str, layers: int, batch: int, *widths: int
    ) -> None:
        self.context, self.device = context, device
        hidden, intermediate = widths
        shapes = ((intermediate, hidden), (intermediate, hidden), (hidden, intermediate))
        self.layers = [[self._linear(*shape) for shape in shapes] for _ in range(layers)]
        self.x = self._normal(batch, hidden, deviation=1).bfloat16()
        self.x_scale = torch.ones((), device=device)
        self.inputs = {
            k: self._normal(batch, k, deviation=1).to(torch.float8_e4m3fn) for k in widths
        }

    def _normal(self, *shape: int, deviation: float) -> torch.Tensor:
        return calls.fill_normal(self.context, torch.empty(shape, device=self.device), 0, deviation)

    def _linear(self, n: int, k: int) -> Linear:
        weights, scale = calls.quantise_weights(self.context, self._normal(n, k, deviation=k**-0.5))
        return Linear(weights, calls.Packed(weights), scale.reshape(()))

    def pytorch(self, fast: bool = False) -> Multiply:
        return lambda x, linear: torch._scaled_mm(
            x,
            linear.weights.T,
            self.x_scale,
            linear.scale,
            out_dtype=torch.bfloat16,
            use_fast_accum=fast,
        )

    def ours(self, packed: bool = False, chained: bool = False) -> Multiply:
        def multiply(x: torch.Tensor, linear: Linear) -> torch.Tensor:
            y = x.new_empty((len(x), len(linear.weights)), dtype=torch.bfloat16)
            w = linear.packed if packed else linear.weights
            return calls.gemm_fp8(
                self.context, x, w, self.x_scale, linear.scale, y, chained=chained
            )

        return multiply

    def forward(self, multiply: Multiply) -> torch.Tensor:
        x = self.x
        for gate, up, down in self.layers:
            normal = torch.nn.functional.rms_norm(x, x.shape[1:]).to(torch.float8_e4m3fn)
            inner = torch.nn.functional.silu(multiply(normal, gate)) * multiply(normal, up)
            x = x + multiply(inner.to(torch.float8_e4m3fn), down)
        return x

    def gemms_alone(self, multiply: Multiply) -> None:
        for linear in (linear for layer in self.layers for linear in layer):
            multiply(self.inputs[linear.weights.shape[1]], linear)

    def disagreement(self, multiply: Multiply) -> float:
        ours, theirs = (self.forward(each).float() for each in (multiply, self.pytorch()))
        return float((ours - theirs).norm() / theirs.norm())


def captured(work: Callable[[Multiply], object], multiply: Multiply) -> torch.cuda.CUDAGraph:
    work(multiply)  # A first call prepares all that the captured ones need.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work(multiply)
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


def host_microseconds(stack: Stack) -> float:
    """Of a warm call, with the launch. Few enough are queued that the host never waits."""
    linear, count = stack.layers[0][0], 200
    x = stack.inputs[linear.weights.shape[1]]
    arguments = (x, linear.weights, stack.x_scale, linear.scale, stack.ours()(x, linear))
    stack.context.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        calls.gemm_fp8(stack.context, *arguments)
    return 1e6 * (time.perf_counter() - start) / count


def main() -> None:
    context = calls.open_context(table=sys.argv[1] if len(sys.argv) > 1 else None)
    stack = Stack(context, 0, LAYERS, BATCH, HIDDEN, INTERMEDIATE)
    peers = {"torch._scaled_mm": stack.pytorch(), "  with fast accumulation": stack.pytorch(True)}
    ours = {"ridgepoint": stack.ours(), "  packed and chained": stack.ours(True, True)}
    for name, multiply in ours.items():
        # Rounding to FP8 between the layers magnifies any difference in a last bit.
        print(f"{name}: differs from PyTorch by {(share := stack.disagreement(multiply)):.1%}")
        if not share < 0.15:
            sys.exit("That is more than rounding explains.")
    for title, work in (("The GEMMs alone", stack.gemms_alone), ("All of it", stack.forward)):
        times = microseconds({name: captured(work, each) for name, each in (peers | ours).items()})
        print(f"{title}, {LAYERS} layers at batch {BATCH}:")
        for name, us in times.items():
            print(f"  {name:26}{us:9.1f} µs {min(map(times.__getitem__, peers)) / us:6.2f}x")
    print(f"A warm call takes the host {host_microseconds(stack):.1f} µs.")


if __name__ == "__main__":
    main()
