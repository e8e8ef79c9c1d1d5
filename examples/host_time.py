"""Times the host's side of `calls.gemm_fp8` beside torch._scaled_mm. It needs a GPU."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch

from ridgepoint import calls

N, K, CALLS = 4096, 4096, 200


def report(what: str, call: Callable[..., object], arguments: Sequence[Sequence[Any]]) -> None:
    """So few calls do not fill the stream's queue, so none waits for the card."""
    torch.cuda.synchronize()
    times = []
    for each in arguments:
        start = time.perf_counter()
        call(*each)
        times.append(time.perf_counter() - start)
    print(f"| {what} | {1e6 * median(times):.1f} |")


def main() -> None:
    context, one = calls.open_context(), torch.ones((), device="cuda")
    w = torch.zeros(N, K, dtype=torch.float8_e4m3fn, device="cuda")
    columns = w.T

    def arrays(m: int) -> tuple[Any, Any]:
        return w.new_zeros(m, K), w.new_empty(m, N, dtype=torch.bfloat16)

    def ours(x: Any, y: Any) -> None:
        calls.gemm_fp8(context, x, w, one, one, y)

    def theirs(x: Any, y: Any) -> None:
        torch._scaled_mm(x, columns, one, one, out_dtype=torch.bfloat16, out=y)

    print("| call | µs on the host |\n| --- | --- |")
    for name, call in (("ours", ours), ("torch._scaled_mm", theirs)):
        call(*arrays(16))
        report(f"{name}, warm", call, [arrays(16)] * CALLS)
        report(f"{name}, new addresses", call, [arrays(16) for _ in range(CALLS)])
        report(f"{name}, a new M", call, [arrays(17 + 3 * i) for i in range(CALLS)])
        far_apart = [arrays(1000 + 17 * i) for i in range(CALLS)]
        report(f"{name}, a new M, far from any seen", call, far_apart)
    print(f"\nOn {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
