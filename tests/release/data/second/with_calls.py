"""Uses what the second release added to `ridgepoint.calls`, on the CPU executor."""

import ml_dtypes
import numpy as np

from ridgepoint import calls
from ridgepoint.calls import Packed, SlowCallWarning, W4Weights

bf16, rng = ml_dtypes.bfloat16, np.random.default_rng(0)
context = calls.open_context("cpu")
assert issubclass(SlowCallWarning, UserWarning)


def normal(*shape, deviation=1.0):
    return (deviation * rng.standard_normal(shape)).astype(bf16)


def agrees(name, found, wanted, share):
    error = np.linalg.norm(found.astype(float) - wanted) / np.linalg.norm(wanted)
    assert error < share, (name, error)
    print(name)


def silu(x):
    return x / (1 + np.exp(-x))


x, w, bias, residual = normal(4, 256), normal(32, 256, deviation=1 / 16), normal(32), normal(4, 32)
gain, y = normal(256), np.empty((4, 32), bf16)
wide_x, wide_w = x.astype(float), w.astype(float)
product = wide_x @ wide_w.T
normed = wide_x / np.sqrt((wide_x**2).mean(1, keepdims=True) + 1e-5) * gain.astype(float)

calls.gemm(context, x, Packed(w), y, bias=bias, residual=residual)
agrees("gemm", y, product + bias.astype(float) + residual.astype(float), 0.01)
gated = calls.gemm(context, x, w, np.empty((4, 16), bf16), activation="swiglu")
agrees("swiglu", gated, silu(product[:, ::2]) * product[:, 1::2], 0.01)

wq, w_scale = calls.quantise_weights(context, w, scaling="block")
xq, x_scale = calls.quantise_activations(
    context, x, scaling="block", gain=Packed(gain), epsilon=1e-5, chained=True
)
operands = (xq, Packed(wq), x_scale, w_scale, y)
calls.gemm_fp8(context, *operands, scaling="block", chained=True, follows_quantiser=True)
agrees("gemm_fp8 after a norm", y, normed @ wide_w.T, 0.06)

four = calls.quantise_w4(w, group=64, zero_points=True, dtype="bf16")
assert isinstance(four, W4Weights)
weights, scales, zeros = Packed(four.w), Packed(four.scales), Packed(four.zeros)
calls.gemm_w4(context, x, weights, scales, y, zeros=zeros, group=four.group, bias=bias)
agrees("gemm_w4", y, product + bias.astype(float), 0.1)

# Every weight is 5 and every zero point 3, which GPTQ stores less one.
halves = np.full((2, 32), 0.5, np.float16)
for read, qweight, zero in ((calls.from_gptq, (32, 32), 2), (calls.from_awq, (256, 4), 3)):
    qzeros = np.full((2, 4), zero * 0x11111111, np.int32)
    four = read(np.full(qweight, 0x55555555, np.int32), qzeros, halves)
    weights, scales, zeros = Packed(four.w), Packed(four.scales), Packed(four.zeros)
    result = np.empty((4, 32), np.float16)
    calls.gemm_w4(context, x.astype(np.float16), weights, scales, result, zeros=zeros)
    agrees(read.__name__, result, wide_x @ np.ones((256, 32)), 0.01)

gate_up, down = normal(96, 256, deviation=1 / 16), normal(256, 48, deviation=1 / 4)
both = normed @ gate_up.astype(float).T
wanted = (silu(both[:, ::2]) * both[:, 1::2]) @ down.astype(float).T
(first, first_scale), (last, last_scale) = (
    calls.quantise_weights(context, each) for each in (gate_up, down)
)
operands = (x, gain, Packed(first), first_scale, Packed(last), last_scale, np.empty_like(x))
result = calls.mlp_fp8(context, *operands, epsilon=1e-5, has_residual=False, chained=True)
agrees("mlp_fp8", result, wanted, 0.12)

sizes = {"M": 4, "N": 32, "K": 256, "batch": 1, "dtype": "bf16"}
calls.run(context, "gemm", x=x, w=w, y=y, **sizes)
agrees("run", y, product, 0.01)

logits, losses = np.zeros((2, 8), bf16), np.empty(2, np.float32)
calls.cross_entropy(context, logits, np.array([1, 3]), None, losses, label_smoothing=0.1)
agrees("cross_entropy with no gradient", losses, np.full(2, np.log(8)), 0.001)
