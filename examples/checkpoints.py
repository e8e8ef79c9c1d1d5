"""Times converting and loading Llama 3 8B: python examples/checkpoints.py

The weights are random. It needs a Hopper card with 30 GB, and 10 GB in the temporary folder. The
files have just been written, so they are read from the host's memory. `load` is given what
`save_pretrained` wrote, which is compressed-tensors' format.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from generate import llama

import ridgepoint.torch as rp


def measured(make: Callable[[], Any]) -> tuple[Any, str]:
    """The memory is the peak beyond the model, before or after, whichever is larger."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before, start = torch.cuda.memory_allocated(), time.perf_counter()
    model = make()
    torch.cuda.synchronize()
    seconds, held = time.perf_counter() - start, max(before, torch.cuda.memory_allocated())
    return model, f"{seconds:.1f} s | {(torch.cuda.max_memory_allocated() - held) / 1e9:.2f} GB"


def row(to: Any) -> str:
    with torch.device("cuda"):
        llama(to, layers=1)  # This compiles the quantiser.
        model = llama("bf16")
    model, converting = measured(partial(rp.convert, model, to))
    tokens = torch.arange(8, device="cuda")[None]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        wanted = model(tokens).logits
        model.save_pretrained(folder, max_shard_size="2GB")
        del model
        model, loading = measured(partial(rp.load, folder))
        is_same = torch.equal(model(tokens).logits, wanted)
    return f"| {to} | {converting} | {loading} | {'the same' if is_same else 'DIFFERENT'} |"


def main() -> None:
    print("| weights | convert | extra memory | load | extra memory | logits after loading |")
    print("| --- | --- | --- | --- | --- | --- |")
    for to in ("fp8", "w4"):
        print(row(to))
    print(f"\nOn {torch.cuda.get_device_name()}. A decoder layer takes 0.44 GB in bf16.")


if __name__ == "__main__":
    main()
