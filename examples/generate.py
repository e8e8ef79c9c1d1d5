"""Llama 3 8B through `transformers`' generate, in bf16 and converted: python examples/generate.py

The weights are random, the batch is 1, and the context about 500 tokens. It needs a Hopper card
with 50 GB. Each format has a process, so that they compile side by side. They are timed in turn.
"""

import gc
import multiprocessing
import time
from itertools import pairwise
from statistics import median
from typing import Any

import torch
import transformers

import ridgepoint.torch as rp

FORMATS, PROMPT, NEW_TOKENS, ROUNDS = ("bf16", "fp8", "w4"), 448, 64, 3
ROWS = (1, 7, 16, 40, 64, 100, 300, 2048)  # The mix that comes before the memory is read.


def llama(to: str, layers: int = 32, **sizes: int) -> Any:
    usual = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    config = transformers.LlamaConfig(num_hidden_layers=layers, **usual | sizes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return (
        model if to == "bf16" else rp.convert(model, "fp8" if to == "fp8" else "w4", skip="lm_head")
    )


def run_the_mix(model: Any) -> None:
    for rows in ROWS:
        model.model(torch.zeros(1, rows, dtype=torch.long, device=model.device), use_cache=False)


def free_bytes() -> int:
    gc.collect()
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info()[0])


class Stamps(list[float]):
    """A logits processor that records the time of each decode step. It is a class because
    `generate` takes a processor's signature in every step, which is slow for a plain function."""

    def __call__(self, tokens: Any, scores: Any) -> Any:
        self.append(time.perf_counter())
        return scores


def ms_a_token(model: Any, **keywords: Any) -> float:
    """The median time from one step to the next, by the wall clock."""
    stamps = Stamps()
    prompt = torch.arange(PROMPT, device=model.device)[None] % model.config.vocab_size
    lengths = {"max_new_tokens": NEW_TOKENS, "eos_token_id": None, "pad_token_id": 0}
    model.generate(prompt, do_sample=False, logits_processor=[stamps], **lengths, **keywords)
    return 1000 * median(after - before for before, after in pairwise(stamps))


@torch.no_grad()
def measure(to: str, all_ready: Any, turn: Any, results: Any) -> None:
    with torch.device("cuda"):
        run_the_mix(llama(to, layers=1))  # This compiles our kernels.
    free_bytes()
    all_ready.wait()
    with turn:
        before = free_bytes()
        with torch.device("cuda"):
            model = llama(to)
        run_the_mix(model)
        results[to, "memory"] = (before - free_bytes()) / 1e9
    all_ready.wait()
    ways: dict[str, Any] = {"eager": {}, "static": {"cache_implementation": "static"}}
    for way in ways.values():
        ms_a_token(model, **way)
    for _ in range(ROUNDS):
        all_ready.wait()
        with turn:
            for name, way in ways.items():
                results[to, name] = [*results.get((to, name), []), ms_a_token(model, **way)]


def main() -> None:
    spawning = multiprocessing.get_context("spawn")
    with spawning.Manager() as manager, spawning.Pool(len(FORMATS)) as pool:
        shared = (manager.Barrier(len(FORMATS), timeout=900), manager.Lock(), manager.dict())
        pool.starmap(measure, [(to, *shared) for to in FORMATS], chunksize=1)
        results = dict(shared[2])
    print("| weights | eager, ms a token | against bf16 | static cache | the card's memory |")
    print("| --- | --- | --- | --- | --- |")
    for to in FORMATS:
        eager, static = (median(results[to, way]) for way in ("eager", "static"))
        speedup, memory = median(results["bf16", "eager"]) / eager, results[to, "memory"]
        print(f"| {to} | {eager:.1f} | {speedup:.2f}x | {static:.2f} | {memory:.2f} GB |")
    versions = f"PyTorch {torch.__version__} and transformers {transformers.__version__}"
    print(f"\nOn {torch.cuda.get_device_name()}, with {versions}.")


if __name__ == "__main__":
    main()
