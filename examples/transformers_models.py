"""ridgepoint.torch on models of `transformers`, with random weights: python transformers_models.py

A Llama is converted to FP8, and held against the same quantisation in plain PyTorch. A GPT-2 trains
with our loss and with PyTorch's. With --small both are tiny, and run on the CPU executor too.
"""

import copy
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import transformers
import typer

import ridgepoint.torch as rp

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def seconds(function: Callable[[], object], repeats: int) -> float:
    """Wall-clock seconds per call, over `repeats` calls that follow one warm-up call."""
    wait = getattr(torch, DEVICE).synchronize
    function()
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    wait()
    return (time.perf_counter() - start) / repeats


def quantised(tensor: Any) -> Any:
    """Each row rounded to e4m3 under its own scale, and back in FP32."""
    # A card divides by a plain number through its reciprocal, which would break ties otherwise.
    scale = tensor.float().abs().amax(-1, keepdim=True) / torch.tensor([448.0], device=DEVICE)
    return (tensor.float() / scale).to(torch.float8_e4m3fn).float() * scale


def distance(found: Any, wanted: Any) -> float:
    return float((found.float() - wanted.float()).norm() / wanted.float().norm())


def in_plain_pytorch(model: Any, sums: torch.dtype = torch.float32) -> Any:
    def forward(weight: Any, x: Any) -> Any:
        return (quantised(x).to(sums) @ quantised(weight).to(sums).T).to(x.dtype)

    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            layer.forward = partial(forward, layer.weight)
    return model


def worst_layer(ours: Any, plain: Any, tokens: Any) -> float:
    """The largest distance of one of our layers from its plain twin, on the input that it got."""
    distances = []

    def compare(twin: Any, _: Any, given: tuple[Any], result: Any) -> None:
        distances.append(distance(result, twin(*given)))

    with ExitStack() as hooks:
        for name, layer in ours.named_modules():
            if isinstance(layer, rp.Fp8Linear):
                hook = partial(compare, plain.get_submodule(name))
                hooks.enter_context(layer.register_forward_hook(hook))
        ours(tokens)
    return max(distances)


def llama(small: bool) -> dict[str, float]:
    """Distances from the plain quantisation. Quantising again in each layer amplifies any
    difference in rounding, so the same plain model with FP64 sums shows what logits can reach."""
    hidden, inner, layers = (64, 88, 1) if small else (4096, 14336, 4)
    config = transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=max(2, hidden // 128),
        num_key_value_heads=max(1, hidden // 512),
        vocab_size=1000,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        original = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
        original.requires_grad_(False)
        tokens = torch.randint(1000, (2, 8))
    ours = rp.convert(copy.deepcopy(original), "fp8", skip="lm_head", fuse_mlps=False)
    fused = rp.convert(copy.deepcopy(original), "fp8", skip="lm_head")  # Its MLPs round otherwise.
    plain = in_plain_pytorch(copy.deepcopy(original))
    wanted, found = plain(tokens).logits, {"layer": worst_layer(ours, plain, tokens)}
    print(f"On the same input, our layers are at most {found['layer']:.2%} from plain PyTorch's")
    in_fp64 = in_plain_pytorch(copy.deepcopy(original), torch.float64)
    models = {"our FP8": ours, "fused MLPs": fused, "FP64 sums": in_fp64, "bf16": original}
    for name, model in models.items():
        found[name] = distance(model(tokens).logits, wanted)
        ms = 1000 * seconds(partial(model, tokens), 1 if small or model is in_fp64 else 50)
        print(f"Llama with {name}: {ms:.2f} ms a pass, logits {found[name]:.2%} from plain FP8's")
    return found


def _loss_of_pytorch(hidden: Any, weight: Any, targets: Any) -> Any:
    return torch.nn.functional.cross_entropy((hidden @ weight.T).flatten(0, 1), targets.flatten())


def _curve(
    name: str, model: Any, loss_of: Callable[..., Any], tokens: Any, rate: float, steps: int = 50
) -> list[float]:
    """Without a schedule and clipping, or at a higher rate, the loss has spikes at steps that any
    rounding moves. PyTorch's own curve then changes with the order of its sums."""
    optimiser, losses = torch.optim.AdamW(model.parameters(), rate), []
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 10, steps)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16):
            hidden = model.transformer(tokens[:, :-1]).last_hidden_state
            loss = loss_of(hidden, model.lm_head.weight, tokens[:, 1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        losses.append(loss.detach())

    ms = 1000 * seconds(step, steps - 1)
    print(f"GPT-2 with {name}: {ms:.1f} ms a step, loss {losses[0]:.3f} to {losses[-1]:.3f}")
    return list(map(float, losses))


def gpt2(small: bool) -> tuple[list[float], list[float]]:
    """The training curves with our loss and with PyTorch's."""
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 101} if small else {}
    config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = transformers.GPT2LMHeadModel(config)
        tokens = torch.randint(config.vocab_size, (2, 5) if small else (8, 1025))
    rate = 3e-4 if small else 1e-4
    ours = _curve("our loss", copy.deepcopy(model), rp.linear_cross_entropy, tokens, rate)
    theirs = _curve("PyTorch's", model, _loss_of_pytorch, tokens, rate)
    apart = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(f"The curves differ by {apart:.4f} at most.")
    return ours, theirs


def main(small: bool = False) -> None:
    if DEVICE == "cpu" and not small:
        raise typer.BadParameter("The full models need a GPU. Add --small.")
    llama(small)
    gpt2(small)


if __name__ == "__main__":
    typer.run(main)
