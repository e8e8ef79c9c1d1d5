"""Times the host's side of our calls and layers, beside PyTorch's. It needs a GPU."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import torch

import ridgepoint.torch as rp
from ridgepoint import calls

N, K, CALLS = 4096, 4096, 200
USERS_OPERATION = Path(__file__).with_name("turnaround") / "rmsnorm"
Call = Callable[[], object]


def microseconds(each_call: Iterable[Call]) -> str:
    """So few calls do not fill the stream's queue, so none waits for the card."""
    times: list[float] = []
    for call in list(each_call):
        if len(times) % 20 == 0:
            torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - start))
    return f"{median(times):.1f} ({mean(times):.0f})"


def report(name: str, call_at: Callable[[int], Call]) -> None:
    """`call_at` makes a call with so many rows, on new arrays."""
    for m in (16, 8192):  # The second leaves PyTorch memory for any of the others.
        call_at(m)()
    series = (
        [call_at(16)] * CALLS,
        map(call_at, [16] * CALLS),
        map(call_at, range(17, 17 + 3 * CALLS, 3)),
        map(call_at, range(1000, 1000 + 17 * CALLS, 17)),
    )
    print(f"| {name} | {' | '.join(map(microseconds, series))} |")


@torch.no_grad()
def main() -> None:
    context, one = calls.open_context(), torch.ones((), device="cuda")
    linear = torch.nn.Linear(K, N, False, "cuda", torch.bfloat16)
    w, gain = linear.weight.to(torch.float8_e4m3fn), one.new_ones(K)

    def ours(m: int) -> Call:
        x, y = w.new_zeros(m, K), linear.weight.new_empty(m, N)
        return partial(calls.gemm_fp8, context, x, w, one, one, y)

    def theirs(m: int) -> Call:
        x, y = w.new_zeros(m, K), linear.weight.new_empty(m, N)
        return partial(torch._scaled_mm, x, w.T, one, one, out_dtype=y.dtype, out=y)

    def users(m: int) -> Call:
        arrays = {"x": one.new_zeros(m, K), "gain": gain, "y": one.new_empty(m, K)}
        return partial(calls.run, context, str(USERS_OPERATION), **arrays)

    def layer_call(layer: Any, m: int) -> Call:
        return partial(layer, linear.weight.new_zeros(1, m, K))

    print(
        "| µs on the host: median (mean) | warm | new addresses | a new M, 3 on | a new M, 17 on |"
    )
    print("| --- | --- | --- | --- | --- |")
    report("`calls.gemm_fp8`", ours)
    report("`torch._scaled_mm`", theirs)
    report("`calls.run`, on a user's operation", users)
    layers = (linear, rp.convert(linear, "fp8"), rp.convert(linear, "w4"), rp.Fp8Mlp(K, N, "cuda"))
    for layer in layers:
        report(f"`{type(layer).__name__}`", partial(layer_call, layer))
    print(f"\nOn {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
