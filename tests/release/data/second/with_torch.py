"""Uses the second release's `ridgepoint.torch` and its operators, on the CPU executor."""

import copy
from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional

import ridgepoint.torch as rp

torch.manual_seed(0)
operators = torch.ops.ridgepoint


def agrees(name, found, wanted, share):
    error = (found.float() - wanted.float()).norm() / wanted.float().norm()
    assert error < share, (name, error)
    print(name)


layers = OrderedDict(q_proj=nn.Linear(128, 128), act=nn.SiLU(), lm_head=nn.Linear(128, 16))
model, x = nn.Sequential(layers).bfloat16(), torch.randn(4, 128).bfloat16()
for to, kind in (("fp8", rp.Fp8Linear), ("w4", rp.W4Linear)):
    converted = rp.convert(copy.deepcopy(model), to, skip="lm_head")
    assert isinstance(converted.q_proj, kind) and type(converted.lm_head) is nn.Linear
    agrees(to, copy.deepcopy(converted).to("cpu")(x), model(x), 0.15)

tuned = rp.convert(copy.deepcopy(model), "lora", only="[qv]_proj", rank=16)
agrees("lora", tuned(x), model(x), 0.02)
tuned(x).float().square().sum().backward()
assert tuned.q_proj.lora_b.grad.any() and not tuned.q_proj.weight.requires_grad

fp8 = rp.Fp8Linear(37, 5, bias=False)
assert fp8.weight.dtype == torch.float8_e4m3fn and fp8.weight_scale.dtype == torch.float32
assert rp.Fp8Mlp(128, 48, "cpu", scaling="tensor", epsilon=1e-6)(x).shape == x.shape

labels, head = torch.tensor([1, 5, -100, 15]), model.lm_head.weight
logits = (x @ head.T).detach()
wanted = functional.cross_entropy(logits.float(), labels, label_smoothing=0.1)
agrees("cross_entropy", rp.cross_entropy(logits, labels, label_smoothing=0.1), wanted, 0.01)
(wanted,) = torch.autograd.grad(functional.cross_entropy((x @ head.T).float(), labels), head)
(found,) = torch.autograd.grad(rp.linear_cross_entropy(x, head, labels, chunk_tokens=2), head)
agrees("linear_cross_entropy", found, wanted, 0.02)

w = head.detach()
agrees("gemm", operators.gemm(x, w, None, "nt"), logits, 0.01)
xq, x_scale = operators.quantise_fp8(x, "row", False, torch.float8_e4m3fn)
wq, w_scale = operators.quantise_fp8(w, "row", True, torch.float8_e4m3fn)
found = operators.gemm_fp8(xq, wq, x_scale, w_scale, None, "row", torch.bfloat16, False)
agrees("gemm_fp8", found, logits, 0.06)
