"""A layer of each kind and setting. `python layers.py` wrote layers.pt, which holds each one's
`state_dict`, an input and its output."""

from functools import partial
from pathlib import Path

import torch
from torch import nn

import ridgepoint.torch as rp

K, N = 256, 24


def linear(inputs=K, outputs=N, bias=True):
    return nn.Linear(inputs, outputs, bias, dtype=torch.bfloat16)


def lora():
    layer = rp.LoraLinear.from_linear(linear(), rank=8, alpha=16)
    nn.init.normal_(layer.lora_b, std=0.1)
    return layer


def mlp(**keywords):
    gain = torch.rand(K, dtype=torch.bfloat16) + 0.5
    gate, up, down = linear(K, 80, False), linear(K, 80, False), linear(80, K, False)
    return rp.Fp8Mlp.from_layers(gain, gate, up, down, **keywords)


def converted(kind, **keywords):
    return kind.from_linear(linear(), **keywords)


MAKERS = {
    **{
        f"fp8 {scaling}": partial(converted, rp.Fp8Linear, scaling=scaling)
        for scaling in ("row", "block", "channel", "tensor")
    },
    "fp8 odd width": lambda: rp.Fp8Linear.from_linear(linear(37, 5, False)),
    "w4": partial(converted, rp.W4Linear),
    "w4 zero points": partial(converted, rp.W4Linear, group=32, zero_points=True),
    "w4 fp16": lambda: rp.W4Linear.from_linear(linear(bias=False).half(), group=64),
    "lora": lora,
    "mlp block": mlp,
    "mlp tensor": partial(mlp, scaling="tensor", has_residual=False),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    stored = {}
    for name, make in MAKERS.items():
        layer, x = make(), torch.randn(3, 37 if "odd" in name else K)
        x = x.half() if "fp16" in name else x.bfloat16()
        stored[name] = {"state": layer.state_dict(), "x": x, "y": layer(x).detach()}
    torch.save(stored, Path(__file__).with_name("layers.pt"))
