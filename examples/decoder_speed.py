"""Times rp.Decoder on models with random weights: python examples/decoder_speed.py

A token's time is that of `generate` by the wall clock, less that of its prefill, over 256 steps
whose mean context is the one stated. It needs a Hopper card with 40 GB.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
import transformers

import ridgepoint.torch as rp

STEPS, ROUNDS, PROMPT = 256, 2, 2048
CASES = ((1, 512), (16, 512), (16, 2048), (64, 512))  # Sequences, and their context.
LLAMA = {"model_type": "llama", "num_key_value_heads": 8, "vocab_size": 128256}
MODELS = {
    "Llama 3 8B": LLAMA | {"intermediate_size": 14336},
    "Qwen3 8B": {"model_type": "qwen3", "num_key_value_heads": 8, "intermediate_size": 12288}
    | {"num_hidden_layers": 36},
    "Llama 3.2 1B": LLAMA
    | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    | {"tie_word_embeddings": True},
}


def random_model(name: str, **sizes: int) -> Any:
    config = transformers.AutoConfig.for_model(**MODELS[name] | sizes)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def ms(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def ms_a_token(model: Any, cache_dtype: str, sequences: int, context: int) -> float:
    tokens = sequences * (context + STEPS // 2)
    decoder = rp.Decoder(model, sequences=sequences, tokens=tokens, cache_dtype=cache_dtype)
    prompts = torch.randint(1000, (sequences, context - STEPS // 2)).tolist()
    decoder.generate(prompts, 2)
    long, short = (partial(decoder.generate, prompts, count) for count in (STEPS + 1, 1))
    return median((ms(long) - ms(short)) / STEPS for _ in range(ROUNDS))


def first_token_ms(generate: Callable[[], object]) -> float:
    return median([ms(generate) for _ in range(6)][1:])


def rows(name: str, to: Any, caches: tuple[str, ...]) -> list[list[str]]:
    model, prompt = random_model(name), torch.randint(1000, (1, PROMPT), device="cuda")
    before = first_token_ms(partial(model.generate, prompt, max_new_tokens=1, pad_token_id=0))
    rp.convert(model, to, skip="lm_head")
    found = []
    for cache in caches:
        times = [f"{ms_a_token(model, cache, *case):.2f}" for case in CASES]
        start = time.perf_counter()
        decoder = rp.Decoder(model, tokens=PROMPT + 1, cache_dtype=cache)
        decoder.generate([[0]], 2)
        ready = time.perf_counter() - start
        first = first_token_ms(partial(decoder.generate, prompt.tolist(), 1))
        found.append([name, to, cache, *times, f"{first:.0f} ({before:.0f})", f"{ready:.1f} s"])
    return found


def main() -> None:
    head = [
        "model",
        "weights",
        "cache",
        *(f"{sequences} x {context}" for sequences, context in CASES),
    ]
    head += [f"first token of {PROMPT} (`transformers` in bf16)", "ready in"]
    print(f"| {' | '.join(head)} |\n|{' --- |' * len(head)}")
    for name in MODELS:
        for to in ("fp8", "w4"):
            for row in rows(name, to, ("bf16", "e4m3") if name == "Llama 3 8B" else ("bf16",)):
                print(f"| {' | '.join(row)} |")
    versions = f"PyTorch {torch.__version__} and transformers {transformers.__version__}"
    print(f"\nOn {torch.cuda.get_device_name()}, with {versions}.")


if __name__ == "__main__":
    main()
