"""Prints a model's answer, and how fast it came: python examples/decode.py MODEL [PROMPT]

MODEL is a folder or a name on the hub, from the families Llama, Mistral, Qwen2 or Qwen3. One that
is not quantised yet is converted first.
"""

import time
from typing import Any

import torch
import transformers
import typer

import ridgepoint.torch as rp


def loaded(name: str, to: Any, device: str) -> Any:
    if hasattr(transformers.AutoConfig.from_pretrained(name), "quantization_config"):
        return rp.load(name, device=device)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    return rp.convert(model.to(device), to, skip="lm_head")


def main(
    name: str,
    prompt: str = typer.Argument("Why is the sky blue?"),
    to: str = typer.Option("fp8", help="Or w4."),
    new_tokens: int = 256,
    device: str = "cuda",
) -> None:
    model, tokenizer = loaded(name, to, device), transformers.AutoTokenizer.from_pretrained(name)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:
        ids = tokenizer(prompt)["input_ids"]
    decoder = rp.Decoder(model, sequences=1, tokens=len(ids) + new_tokens + 1)
    decoder.generate([ids], 2)  # This compiles the kernels, and captures the step.
    start = time.perf_counter()
    (answer,) = decoder.generate([ids], new_tokens, stop=model.generation_config.eos_token_id)
    seconds = time.perf_counter() - start
    print(tokenizer.decode(answer, skip_special_tokens=True))
    print(
        f"\n{len(answer)} tokens at {len(answer) / seconds:,.1f} a second, with the prompt's time."
    )


if __name__ == "__main__":
    typer.run(main)
