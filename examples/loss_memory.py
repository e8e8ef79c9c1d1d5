"""The most GPU memory that a loss with its projection takes, forward and backward, beyond its
inputs. The gradients count. It needs a GPU."""

import gc
from collections.abc import Callable
from typing import Any

import torch

import ridgepoint.torch as rp

TOKENS, SIZES = 8192, ((768, 50257), (4096, 128256))


def in_pytorch(x: Any, w: Any, targets: Any) -> Any:
    return torch.nn.functional.cross_entropy((x @ w.T).float(), targets)


def gibibytes(loss_of: Callable[..., Any], x: Any, w: Any, targets: Any) -> float:
    for _ in range(2):  # The first pass compiles.
        gc.collect()  # What compiling left would be freed on the way, and offset the peak.
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.autograd.grad(loss_of(x, w, targets), (x, w))
    return float(torch.cuda.max_memory_allocated() - before) / 2**30


def main() -> None:
    losses = (rp.linear_cross_entropy, torch.compile(in_pytorch, dynamic=False))
    print("| TxHxV | ours, GiB | torch.compile, GiB |\n| --- | --- | --- |")
    for hidden, vocabulary in SIZES:
        x, w = (
            torch.randn(rows, hidden, dtype=torch.bfloat16, device="cuda", requires_grad=True)
            for rows in (TOKENS, vocabulary)
        )
        targets = torch.randint(vocabulary, (TOKENS,), device="cuda")
        ours, theirs = (gibibytes(loss_of, x, w, targets) for loss_of in losses)
        print(f"| {TOKENS}x{hidden}x{vocabulary} | {ours:.2f} | {theirs:.2f} |")
    print(f"\nOn {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
